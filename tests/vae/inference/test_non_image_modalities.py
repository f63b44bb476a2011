"""Sampling, scoring and imputation with models of tables, counts and measurements."""

import numpy as np
import pandas as pd
import pytest
import torch
from samples import create_counts, create_people_table, create_waves, load_sample_data
from scipy import stats
from sklearn.linear_model import LogisticRegression

import vae
from vae.data.tabular.column import FIRST_STATE
from vae.errors import InputError
from vae.evaluation.closest_record import compute_distance_to_closest_record

REAL_TABLE = create_people_table(1500)
REAL_TABLE.loc[:7, "job"] = "astronaut"


@pytest.fixture(scope="module")
def model():
    return vae.train(REAL_TABLE, 20, hidden=64, beta=0.6)


def test_generated_rows_match_real_dtypes_marginals_and_dependencies(model):
    rows = model.table_of(model.sample(6000, seed=0))
    assert list(rows) == ["age", "job", "income", "gain", "pension", "joined"]
    assert [dtype.kind for dtype in rows.dtypes] == list("iOfibM")
    assert rows["income"].isna().mean() == pytest.approx(REAL_TABLE["income"].isna().mean(), abs=0.03)
    assert (rows["gain"] == 0).mean() == pytest.approx((REAL_TABLE["gain"] == 0).mean(), abs=0.04)
    assert 0.002 < (rows["job"] == "astronaut").mean() < 0.012 and set(rows["job"]) == set(REAL_TABLE["job"])
    assert stats.ks_2samp(rows["income"].dropna(), REAL_TABLE["income"].dropna()).statistic < 0.07
    assert ((rows["job"] == "retired") == rows["pension"]).mean() > 0.95
    assert rows["income"].dropna().isin(REAL_TABLE["income"]).mean() < 0.02
    dcr = compute_distance_to_closest_record(model, vae.load_data(REAL_TABLE))
    assert dcr.copies == 0 and dcr.distance > 0.8 * dcr.held_out_distance


@pytest.mark.parametrize("values", [[3, 4, None], ["007", "008", None], [2**53, 1, None]])
def test_integer_and_code_columns_generate_missing_values(values):
    model = vae.train(pd.DataFrame({"x": values * 40, "y": np.arange(120) / 7}), 1, hidden=4)
    samples = model.table_of(model.sample(300, seed=0))["x"]
    assert samples.isna().any() and set(samples.dropna()) == set(values[:2])


def test_impute_beats_median_and_preserves_observed_cells(model):
    complete = create_people_table(200, seed=1).dropna()[::-1]
    is_masked = complete["id"] % 3 == 0
    incomplete = complete.assign(age=complete["age"].mask(is_masked), job=complete["job"].mask(complete["id"] % 5 == 0))
    imputed = model.impute(incomplete.iloc[:, ::-1])[incomplete.columns]
    pd.testing.assert_frame_equal(imputed.mask(incomplete.isna()), incomplete)
    errors = [
        (prediction - complete["age"])[is_masked].abs().mean()
        for prediction in (imputed["age"], REAL_TABLE["age"].median())
    ]
    assert not imputed.isna().any(axis=None) and errors[0] < errors[1] / 3


def test_score_ignores_column_order_and_penalizes_unseen_values(model):
    rows = create_people_table(30, seed=2)
    baseline_scores = model.score(rows)
    assert model.score(rows.iloc[:, ::-1].drop(columns="note").assign(extra=1)).equal(baseline_scores)
    assert (model.score(rows.assign(job="pirate")) > baseline_scores).float().mean() > 0.9
    assert (model.score(rows.assign(income=1e9)) > model.score(rows.assign(income=1e5))).all()
    with pytest.raises(InputError, match="lacks 1 of the model's columns: age"):
        model.score(rows.drop(columns="age"))


def test_tabular_likelihood_is_normalized_and_ignores_masked_cells():
    data = vae.load_data(pd.DataFrame({"x": [0] * 60 + [np.nan] * 9 + list(np.arange(40) + 0.5)}), allow_overlap=True)
    likelihood = vae.train(data, 1, hidden=4).likelihood
    output, scores = torch.randn(likelihood.output_shape), torch.linspace(-49, 49, 9801)

    def compute_probabilities(cells):
        return (-likelihood.compute_nll(output.expand(len(cells), 1, -1), cells[:, None])[:, 0]).exp()

    states = compute_probabilities(torch.tensor([FIRST_STATE, FIRST_STATE + 1.0]))
    assert float(states.sum() + compute_probabilities(scores).sum() * 0.01) == pytest.approx(1, abs=1e-3)
    assert compute_probabilities(torch.tensor([torch.nan])) == 1
    samples = likelihood.sample(output.expand(20_000, -1), torch.Generator().manual_seed(0))
    assert float((samples == FIRST_STATE).float().mean()) == pytest.approx(float(states[0]), abs=0.015)


def test_date_order_is_preserved_in_sampling_and_imputation():
    table = create_people_table()[["age", "joined"]].assign(
        left=lambda rows: rows["joined"] + pd.to_timedelta(rows["age"], "m")
    )
    model = vae.train(table, 1, hidden=8)
    imputed = (model.impute(table.assign(**{name: table[name][::2]})) for name in ("joined", "left"))
    for rows in (model.table_of(model.sample(200, seed=0)), *imputed):
        assert (rows["left"] - rows["joined"]).dt.total_seconds().between(18 * 60, 80 * 60).all()


def test_label_column_is_generated_but_excluded_from_encoding_and_scoring():
    model = vae.train(vae.load_data(create_people_table(), labels="job"), 3, hidden=16, conditional=True)
    rows = create_people_table(20, seed=3)
    assert model.score(rows).equal(model.score(rows.assign(job="retired")))
    assert model.encode(rows).mu.equal(model.encode(rows.drop(columns="job")).mu)
    assert set(model.table_of(model.sample(50, 0, label="=cook"))["job"]) == {"=cook"}


def test_count_nll_matches_negative_binomial_scaled_by_row_total():
    model, x = vae.train(load_sample_data("counts"), 3, hidden=8), torch.tensor(create_counts(5)[0]).float()
    x[0, 0], output = 30_000, model.module.decode_params(torch.randn(5, 16))
    means, theta = (output.softmax(1) * x.sum(1, keepdim=True)).double(), model.likelihood._compute_theta().double()
    expected_nll = -stats.nbinom.logpmf(x, theta, theta / (theta + means)).sum(1)
    np.testing.assert_allclose(model.likelihood.compute_nll(output[:, None], x)[:, 0], expected_nll, rtol=1e-4)
    samples = model.sample(2000, seed=0)
    assert samples.eq(samples.round()).all() and samples.sum(1).median() == pytest.approx(np.exp(4), rel=0.15)


def test_batch_covariate_is_removed_from_latents_and_cell_type_is_kept(tmp_path):
    matrix, types, batches = create_counts(800)
    np.savez(tmp_path / "cells.npz", x=matrix, donor=batches)
    model = vae.train(vae.load_data(tmp_path / "cells.npz", batch="donor"), 20, hidden=32)
    latents = model.encode(torch.tensor(np.column_stack([matrix, batches])).float()).draw(torch.randn(800, 16))
    accuracies = [
        LogisticRegression().fit(latents[:500], y[:500]).score(latents[500:], y[500:]) for y in (types, batches)
    ]
    assert accuracies[0] > 0.9 and accuracies[1] < 0.65


def test_measurements_are_reconstructed_in_original_units_at_any_scale():
    signals = create_waves(2, 30)
    first, second = (
        vae.train(vae.load_data(array, kind="signal"), 40, precision="float32") for array in (signals, signals * 1e-18)
    )
    x = torch.tensor(signals).float()
    assert ((first.reconstruct(x) - x).std((0, 2)) < 0.5 * x.std((0, 2))).all()
    torch.testing.assert_close(second.score(x * 1e-18).mean(), first.score(x).mean(), rtol=0.05, atol=1)


@pytest.mark.parametrize(
    "setting", [{"network": "conv"}, {"likelihood": "gaussian"}, {"binarise": True}, {"augment": "flip"}]
)
def test_image_settings_are_rejected_for_tables(setting):
    with pytest.raises(InputError, match=setting.get("network", next(iter(setting)))):
        vae.train(create_people_table(), 1, **setting)


@pytest.fixture(scope="module")
def mixed_dtype_table_and_model():
    rows = np.arange(120)
    table = pd.DataFrame(
        {
            "dose": np.float32([0.1, 0.2, 0.7])[rows % 3],
            "zip": np.array(["01234", "90210"])[rows % 2],
            "member": np.array(["yes", "no"])[rows // 7 % 2],
            "region": np.array(["NA", "EU"])[rows // 3 % 2],
            "born": [f"{1 + row % 28:02}/03/2020" for row in rows],
            "band": pd.cut(rows, 4),
            "month": pd.period_range("2020-01", periods=4, freq="M")[rows % 4],
            "wait": pd.to_timedelta(rows**2, "s"),
        }
    )
    return table, vae.train(table, 1, hidden=8)


def test_inference_cells_are_parsed_as_in_training_regardless_of_dtype(mixed_dtype_table_and_model):
    table, model = mixed_dtype_table_and_model
    retyped = table.assign(
        dose=table["dose"].astype(float).round(1), zip=table["zip"].astype(int), member=table["member"] == "yes"
    )
    assert model.items_of(retyped).equal(model.items_of(table))
    assert (model.score(table.assign(dose=1e6)) > model.score(table.assign(dose=0.21)) + 10).all()
    assert not model.items_of(table.assign(member="maybe")).equal(model.items_of(table.assign(member="no")))
    with pytest.raises(InputError, match="row 2 has '05/13/2020'"):
        model.score(table[:2].assign(born=["01/02/2020", "05/13/2020"]))


def test_impute_preserves_column_dtypes(mixed_dtype_table_and_model):
    table, model = mixed_dtype_table_and_model
    incomplete = table.copy()
    incomplete.iloc[[3]] = None
    imputed = model.impute(incomplete)
    assert not imputed.isna().any(axis=None) and imputed.dtypes.equals(incomplete.dtypes)
    pd.testing.assert_frame_equal(imputed.drop(index=3), incomplete.drop(index=3))
