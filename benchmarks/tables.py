"""Tables, vectors and counts, beside the tools that people use for them.

VAE_DATA_DIR/tables has the CSV files named below, odds/*.mat, and counts/*.h5ad, whose obs may have a label.
PEERS_PYTHON names a Python with ctgan, pyod and scvi-tools.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import psutil
import scipy.io
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sweep
import vae
from benchmarks.harness import BASELINES_DIRECTORY, Row, iter_json_output, load_or_measure, run_timed_sweep
from vae.data.cache import get_download_directory
from vae.evaluation.nll import compute_importance_weighted_bound


def _run_peer(script: str, *arguments: object) -> Row:
    python = os.environ.get("PEERS_PYTHON", sys.executable)
    return list(iter_json_output(BASELINES_DIRECTORY / script, *arguments, one_core=True, python=python))[-1]


def _run_sweep(workspace: Path, spec: str, *overrides: str) -> tuple[sweep.Results, float]:
    """Return the sweep and the core-seconds of the whole machine, because Ray's workers are not child processes."""

    def get_cpu_seconds() -> float:
        times = psutil.cpu_times()
        return times.user + times.nice + times.system

    start = get_cpu_seconds()
    run_timed_sweep(workspace, spec, *overrides)
    return sweep.open_sweep(workspace=workspace), get_cpu_seconds() - start


def benchmark_adult(output_directory: Path) -> None:
    train, test = (get_download_directory() / "tables" / f"adult-{split}.csv" for split in ("train", "test"))
    tvae_path, synthetic_path = output_directory / "tvae.csv", output_directory / "vae-sweep.csv"
    tvae_result = load_or_measure(output_directory / "tvae.json", lambda: _run_peer("tvae.py", train, tvae_path))
    print(f"real rows: {evaluate_synthetic_rows(train, train, test)}")
    print(f"TVAE: {evaluate_synthetic_rows(tvae_path, train, test)}, {tvae_result['core_seconds']:.0f} core-seconds")
    workspace, conditional_overrides = output_directory / "adult", ["data.labels=15", "space.conditional=true"]
    for overrides in (["seed=0"], ["seed=1"], ["seed=0", *conditional_overrides], ["seed=1", *conditional_overrides]):
        results, seconds = _run_sweep(workspace, "table.yaml", f"data={train}", "epochs=27", *overrides)
        results.generator().samples(synthetic_path, len(train.read_text().split("\n")))
        print(f"{overrides}: {evaluate_synthetic_rows(synthetic_path, train, test)}, {seconds:.0f} core-seconds")
        print(f"  {results.status()['nearness']}")


def evaluate_synthetic_rows(synthetic: Path, train: Path, test: Path) -> str:
    """Format two AUCs of boosted trees: for detecting synthetic rows, and for predicting income on the test rows."""
    tables = [pd.read_csv(path, header=None, skipinitialspace=True) for path in (synthetic, train, test)]
    text_columns = [name for name in tables[1] if tables[1][name].dtype.kind not in "if"]
    for name in text_columns:
        categories = sorted(set(tables[1][name]))
        for table in tables:
            table[name] = pd.Categorical(table[name].str.rstrip("."), categories).codes
    synthetic_rows, real = tables[0].to_numpy(float), tables[2].to_numpy(float)

    def compute_auc(x: np.ndarray, test_x: np.ndarray, y: np.ndarray, test_y: np.ndarray) -> float:
        trees = HistGradientBoostingClassifier(
            categorical_features=[index for index in text_columns if index < x.shape[1]], random_state=0
        )
        return roc_auc_score(test_y, trees.fit(x, y).predict_proba(test_x)[:, 1])

    all_rows, is_synthetic = np.concatenate([real, synthetic_rows[: len(real)]]), np.repeat([0, 1], len(real))
    detection_auc = compute_auc(*train_test_split(all_rows, is_synthetic, test_size=0.3, random_state=0))
    income_auc = compute_auc(synthetic_rows[:, :-1], real[:, :-1], synthetic_rows[:, -1], real[:, -1])
    return f"detection AUC {detection_auc:.3f}, income AUC {income_auc:.3f}"


def benchmark_outlier_detection(output_directory: Path) -> None:
    """Train on half of the normal rows. The default sweep ranks by the ELBO, so it uses no label."""
    rows = {
        path.stem: load_or_measure(
            output_directory / f"odds-{path.stem}.json", lambda path=path: _measure_outlier_aucs(path, output_directory)
        )
        for path in sorted(get_download_directory().glob("tables/odds/*.mat"))
    }
    table = pd.DataFrame(rows).T
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(3))


def _measure_outlier_aucs(path: Path, output_directory: Path) -> Row:
    stored = scipy.io.loadmat(path)
    x, is_outlier = stored["X"].astype(np.float32), stored["y"].ravel() == 1
    normal = np.random.RandomState(0).permutation(np.flatnonzero(~is_outlier))[: (~is_outlier).sum() // 2]
    others = np.delete(np.arange(len(x)), normal)
    np.savez(output_directory / "odds.npz", normal=x[normal], others=x[others], is_outlier=is_outlier[others])
    np.save(output_directory / "normal.npy", x[normal])
    (output_directory / "odds.yaml").write_text("data: normal.npy\ntrials: 8\n")
    models = {
        "vae.train": vae.train(output_directory / "normal.npy"),
        "sweep": _run_sweep(output_directory / "odds", str(output_directory / "odds.yaml"))[0].model(),
    }
    aucs = {
        name: roc_auc_score(is_outlier[others], model.score(torch.from_numpy(x[others])))
        for name, model in models.items()
    }
    return aucs | _run_peer("outliers.py", output_directory / "odds.npz")


def benchmark_counts(output_directory: Path) -> None:
    torch.set_num_threads(1)
    for path in sorted(get_download_directory().glob("tables/counts/*.h5ad")):
        _compare_with_scvi(path, output_directory)


def _compare_with_scvi(path: Path, output_directory: Path) -> None:
    """Compare with scVI, with a fifth of the cells held out."""
    stored, latents = anndata.read_h5ad(path), output_directory / f"scvi-{path.stem}.npz"
    x, labels = stored.to_df().to_numpy(np.float32), stored.obs.get("label")
    train, test = train_test_split(np.arange(len(x)), test_size=0.2, random_state=0)
    np.savez(output_directory / "counts.npz", train=x[train], test=x[test])

    def print_result(name: str, nll: float, core_seconds: float, train_z: np.ndarray, test_z: np.ndarray) -> None:
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        accuracy = np.nan if labels is None else probe.fit(train_z, labels.iloc[train]).score(test_z, labels.iloc[test])
        print(f"{path.stem}, {name}: NLL {nll:.1f}, probe {accuracy:.3f}, {core_seconds:.1f} core-seconds")

    peer_result = load_or_measure(
        output_directory / f"scvi-{path.stem}.json",
        lambda: _run_peer("scvi_fit.py", output_directory / "counts.npz", latents),
    )
    print_result("scVI", peer_result["nll"], peer_result["core_seconds"], *np.load(latents).values())
    for seed in range(3):
        start = time.process_time()
        model = vae.train(x[train], seed=seed)
        seconds, nll = time.process_time() - start, compute_importance_weighted_bound(model, x[test], 500)
        print_result(
            f"seed {seed}", nll, seconds, *(model.encode(torch.from_numpy(x[rows])).mu for rows in (train, test))
        )


_TIMING_SCRIPT = """
import json, resource, sys, time, vae
from vae import Trainer  # before the clock starts
start = time.perf_counter()
data = vae.load_data(sys.argv[1])
row = {"read seconds": time.perf_counter() - start, "epoch seconds": Trainer(vae.Settings(), data).run_epoch().seconds}
print(json.dumps(row | {"GB": resource.getrusage(0).ru_maxrss / 1e6}))
"""


def benchmark_table_sizes(output_directory: Path) -> None:
    """Time random tables with a third each of skewed floats, sparse integers and categories, and 2% missing."""
    for rows, columns in [(100_000, 15), (1_000_000, 15), (1000, 2000), (1000, 20_000)]:
        rng, path = np.random.default_rng(0), output_directory / f"{rows}x{columns}.csv"
        column_factories = [
            lambda rng=rng, rows=rows: rng.lognormal(size=rows).round(3),
            lambda rng=rng, rows=rows: rng.poisson(50, rows) * (rng.random(rows) < 0.2),
            lambda rng=rng, rows=rows: rng.choice(list("abcde"), rows),
        ]
        if not path.exists():
            table = pd.DataFrame({f"c{index}": column_factories[index % 3]() for index in range(columns)})
            table.mask(rng.random(table.shape) < 0.02).to_csv(path, index=False)
        with tempfile.TemporaryDirectory() as cache:
            timings = list(iter_json_output("-c", _TIMING_SCRIPT, path, one_core=True, XDG_CACHE_HOME=cache))[-1]
        print(f"{rows:,} x {columns:,}:", ", ".join(f"{name} {value:.1f}" for name, value in timings.items()))


def benchmark_unseen_tables(output_directory: Path) -> None:
    """Evaluate `vae.train` on tables that its defaults were not tuned on, with a third of the rows held out."""
    torch.set_num_threads(1)
    for name in ("penguins", "titanic", "horse-colic", "taxis"):
        header = None if name == "horse-colic" else 0
        table = pd.read_csv(get_download_directory() / "tables" / f"{name}.csv", header=header, na_values="?").rename(
            columns=str
        )
        train, test = train_test_split(table, test_size=1 / 3, random_state=0)
        model, rng = vae.train(train), np.random.RandomState(0)
        shuffled = train.apply(lambda column, rng=rng: rng.permutation(column))[: len(test)]
        aucs = [
            _compute_detection_auc(model, rows, test) for rows in (model.table_of(model.sample(len(test), 0)), shuffled)
        ]
        is_hidden = (rng.rand(*test.shape) < 0.15) & test.notna()
        fill_values = {
            key: train[key].median() if train[key].dtype.kind in "if" else train[key].mode()[0] for key in train
        }
        imputed_tables = model.impute(test.mask(is_hidden)), test.mask(is_hidden).fillna(fill_values)
        errors = [_compute_imputation_error(imputed, test, is_hidden) for imputed in imputed_tables]
        print(f"{name}: detection AUC {aucs[0]:.2f}, and {aucs[1]:.2f} for shuffled columns")
        print(f"  imputation error, relative to the median or mode: {errors[0] / errors[1]:.2f}")


def _compute_detection_auc(model: vae.Vae, synthetic_rows: pd.DataFrame, real: pd.DataFrame) -> float:
    cells, is_synthetic = (
        torch.cat([model.items_of(synthetic_rows), model.items_of(real)]).numpy(),
        np.repeat([1, 0], len(real)),
    )
    return cross_val_score(
        HistGradientBoostingClassifier(random_state=0), cells, is_synthetic, scoring="roc_auc"
    ).mean()


def _compute_imputation_error(imputed: pd.DataFrame, expected: pd.DataFrame, is_hidden: pd.DataFrame) -> float:
    """Return the mean over the columns of the absolute error in standard deviations, or of the error rate."""
    errors = (
        (imputed[name] - expected[name]).abs() / expected[name].std()
        if expected[name].dtype.kind in "if"
        else imputed[name] != expected[name]
        for name in expected
    )
    return np.nanmean([error[is_hidden[name]].mean() for error, name in zip(errors, expected, strict=True)])
