"""Downstream objectives: how early their metrics rank trials correctly, and how good the best trials are."""

import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import nn

import vae
from benchmarks.harness import get_best_result, load_or_measure, run_timed_sweep
from sweep.spec.space import Range
from sweep.spec.space_parser import parse_space
from vae.config.modality_defaults import BASE_SPACE
from vae.evaluation.metrics import METRICS, EvaluationContext

_EPOCHS = (1, 3, 6, 9, 18)
_WIDE_TC_SPACE = {"loss": "tc", "network": "resmlp", "z_dim": 10, "hidden": 128, "double_batch_after": 0} | {
    name: {"low": low, "high": high, "log": True}
    for name, (low, high) in {"beta": (0.05, 2), "tc_weight": (0.2, 8), "extra_beta": (10, 100)}.items()
}


def write_anomaly_split(name: str, label: int, output_directory: Path) -> tuple[Path, Path]:
    """Write one file with the labeled training images of the other classes, and one with those of `label`."""
    data, paths = (
        vae.load_data(name),
        (output_directory / f"{name}-but-{label}.npz", output_directory / f"{name}-{label}.npy"),
    )
    is_anomaly = data.labels["train"] == label
    np.savez(paths[0], images=data.train[~is_anomaly], labels=data.labels["train"][~is_anomaly])
    np.save(paths[1], data.train[is_anomaly])
    return paths


def benchmark_rank_correlation(output_directory: Path) -> None:
    torch.set_num_threads(1)
    normal_path, anomalies_path = write_anomaly_split("mnist", 4, output_directory)
    tasks = {
        "shapes": (vae.load_data("shapes"), _WIDE_TC_SPACE, ["mig", "dci", "udr"], 12, 2),
        "mnist": (vae.load_data(normal_path, anomalies=str(anomalies_path)), BASE_SPACE, ["probe", "anomaly"], 16, 1),
    }
    for name, task in tasks.items():
        curves = load_or_measure(
            output_directory / f"downstream-rungs-{name}.json", lambda task=task: list(_iter_metric_curves(*task))
        )
        for metric in curves[0]:
            by_epoch = np.array([curve[metric] for curve in curves]).T
            correlations = (
                f"{epoch}: {spearmanr(early, by_epoch[-1]).statistic:.2f}"
                for epoch, early in zip(_EPOCHS, by_epoch[:-1], strict=False)
            )
            print(f"{name}, {metric}: Spearman with epoch {_EPOCHS[-1]}, at epoch {', '.join(correlations)}")


def _iter_metric_curves(
    data: vae.Data, space_values: dict, metrics: list[str], config_count: int, seed_count: int
) -> Iterator[dict]:
    space, rng = parse_space(space_values), random.Random(0)
    for _ in range(config_count):
        point = {
            name: math.exp(rng.uniform(math.log(axis.low), math.log(axis.high)))
            if isinstance(axis, Range)
            else rng.choice(axis.values)
            for name, axis in space.swept.items()
        }
        trainers = [vae.Trainer(space.create_settings(point), data, seed) for seed in range(seed_count)]
        curve, models = {name: [] for name in metrics}, [trainer.model for trainer in trainers]
        for epoch in range(1, _EPOCHS[-1] + 1):
            for trainer in trainers:
                trainer.train_epoch()
            for name in metrics if epoch in _EPOCHS else ():
                contexts = [
                    EvaluationContext(model, data, {}, peers=[peer for peer in models if peer is not model])
                    for model in models
                ]
                curve[name].append(np.mean([METRICS[name].evaluate(context)[f"val_{name}"] for context in contexts]))
        yield curve


def benchmark_objectives(output_directory: Path) -> None:
    """Compare default sweeps for the probe, the anomaly and the ELBO objectives with PCA, on test images."""
    normal_path, anomalies_path = write_anomaly_split("fashion-mnist", 8, output_directory)
    data_keys = f"data={{source: {normal_path}, anomalies: {anomalies_path}, test_share: 0.1}}"
    (output_directory / "plain.yaml").write_text("trials: 24")
    for objective in ("elbo", "probe", "anomaly"):
        overrides = data_keys, f"objective={objective}", "metrics=[probe, anomaly]"
        sweep, start, end = run_timed_sweep(output_directory / "workspace", output_directory / "plain.yaml", *overrides)
        best = get_best_result(sweep)
        scores = {name: round(value, 4) for name, value in best.test_scores.items()}
        print(f"{objective}, {end - start:.0f} s: {sweep.spec.space.extract_point(best.trial.params)}")
        print(f"  {scores}\n  {best.baseline}", flush=True)


def benchmark_conditional_samples(output_directory: Path) -> None:
    """Measure how often an independent classifier assigns a generated digit to the requested class."""
    data = vae.load_data("mnist")
    classifier = _train_classifier(data)
    is_correct = classifier(torch.tensor(data.test) / 255).argmax(1).numpy() == data.labels["test"]
    print(f"test accuracy of the classifier: {is_correct.mean():.1%}")
    for conditional in (False, True):
        model = vae.train(data, conditional=conditional).fit_class_samplers(data)
        is_correct = [classifier(model.sample(1000, seed=0, label=digit)).argmax(1) == digit for digit in range(10)]
        print(f"conditional {conditional}: {torch.cat(is_correct).float().mean():.1%}")


def _train_classifier(data: vae.Data, step_count: int = 1300) -> nn.Module:
    torch.manual_seed(0)
    x, y = torch.tensor(data.train) / 255, torch.tensor(data.labels["train"])
    convolutions = nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()
    network = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=step_count)
    for rows in torch.randint(len(x), (step_count, 128)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return network.requires_grad_(False)
