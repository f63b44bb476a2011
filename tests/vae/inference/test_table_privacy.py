"""By default, a model of a table neither stores nor generates a value that few training rows have."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vae
from vae.data.tabular.column import POOLED_LABEL, Column
from vae.errors import InputError

ROW_COUNT = 400
RARE_BONUSES = [1234567, 88123, 45678]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    towns = [f"hamlet-{index}" for index in range(130)] + list(rng.choice(["Oslo", "Bergen", "Bodø"], 270))
    bonuses = [*RARE_BONUSES, *[0] * (ROW_COUNT - len(RARE_BONUSES))]
    return pd.DataFrame({"town": towns, "bonus": bonuses, "pay": rng.lognormal(8, 1, ROW_COUNT).round(4)})


def generate_rows(model, count=2000, **options):
    return model.table_of(model.sample(count, seed=0, **options))


def test_rare_values_and_extremes_are_neither_stored_nor_generated(table, tmp_path):
    data = vae.load_data(table)
    model = vae.train(data, 3, hidden=16)
    vae.save(model, tmp_path / "model")
    checkpoint, rows = (tmp_path / "model").read_bytes(), generate_rows(model)
    assert b"Oslo" in checkpoint and b"hamlet" not in checkpoint
    stored_numbers = {number for column in model.schema.transform.columns for number in (*column.levels, *column.knots)}
    assert not stored_numbers & {*RARE_BONUSES, *table["pay"]}
    assert set(rows["town"]) == {"Oslo", "Bergen", "Bodø"} and set(rows["bonus"]) == {0}
    assert table["pay"].nsmallest(5).max() < rows["pay"].min() < rows["pay"].max() < table["pay"].nlargest(5).min()
    assert "are pooled, and never generated: town (130) (data.min_category_count)" in "\n".join(data.describe())
    assert set(model.impute(table.assign(town=None))["town"]) <= {"Oslo", "Bergen", "Bodø"}


def test_rare_and_unseen_categories_are_encoded_as_the_pooled_level(table):
    data = vae.load_data(table)
    model = vae.train(data, 1, hidden=8)
    assert set(map(bytes, data.train)) <= set(map(bytes, model.items_of(table).numpy()))
    assert model.score(table[:5]).equal(model.score(table[:5].assign(town="Tromsø")))


def test_min_category_count_of_one_keeps_exactly_the_training_categories(table):
    data = vae.load_data(table, min_category_count=1)
    towns = data.units.to_columns(data.train, ())["town"]
    assert set(data.units.columns[0].categories) == set(towns) < set(table["town"]) and len(set(towns)) > 100


def test_rare_classes_are_pooled(table, tmp_path):
    model = vae.train(vae.load_data(table, labels="town"), 1, hidden=8, conditional=True)
    vae.save(model, tmp_path / "model")
    assert model.classes == [POOLED_LABEL, "Bergen", "Bodø", "Oslo"]
    assert b"hamlet" not in (tmp_path / "model").read_bytes()
    assert set(generate_rows(model, 20, label="Oslo")["town"]) == {"Oslo"}
    assert generate_rows(model, 20, label=POOLED_LABEL)["town"].isna().all()


def test_min_category_count_that_leaves_no_value_is_rejected(table):
    with pytest.raises(InputError, match="min_category_count=1000 leaves no value in the columns bonus, pay"):
        vae.load_data(table, min_category_count=1000)


@settings(max_examples=100)
@given(st.lists(st.sampled_from([0, 7, np.nan]) | st.integers(-(10**9), 10**9), min_size=1, max_size=120))
def test_numeric_column_stores_no_value_below_min_count(numbers):
    column = Column(name="x", type="number").fit(np.array(numbers, float), 64, min_count=5)
    assert all(not 0 < numbers.count(value) < 5 for value in (*column.levels, *column.knots))
    json.dumps(column.model_dump(), allow_nan=False)


@pytest.mark.parametrize(
    ("name", "value_format"),
    [
        ("patient_id", "P{:04}"),
        ("PatientID", "{}"),
        ("userid", "{}"),
        ("USUBJID", "CDISC01-{}"),
        ("product_id", "{}"),
        ("visit_id", "{}.002"),
        ("subject", "S{}"),
        ("Customer No", "{}"),
        ("contact", "user{}@example.org"),
        ("owner", "{:08}-0000-4000-8000-000000000000"),
    ],
)
def test_repeated_identifier_is_excluded(name, value_format, tmp_path):
    values = [value_format.format(1000 + 7 * (row % 30)) for row in range(240)]
    pd.DataFrame({name: values, "x": np.arange(240) / 7}).to_csv(path := tmp_path / "visits.csv", index=False)
    assert f"excluded (identifier): {name}" in vae.load_data(path).notes
    assert len(vae.load_data(path, columns={name: "category"}).units.columns[0].categories) > 25


@pytest.mark.parametrize(
    "name",
    [
        "has_id",
        "customer_age",
        "paid",
        "account",
        "id_type",
        "lines_of_code",
        "num_employee",
        "class_id",
        "uric_acid",
        "bid",
    ],
)
def test_column_whose_name_resembles_an_identifier_is_kept(name):
    distinct_count = {"has_id": 2, "account": 3, "id_type": 3, "class_id": 4}.get(name, 40)
    data = vae.load_data(pd.DataFrame({name: np.arange(240) % distinct_count, "x": np.arange(240) / 7}))
    assert (data.units.columns[0].name, data.units.columns[0].type) == (name, "integer")


def test_vector_model_neither_stores_nor_generates_extremes():
    vectors = np.random.default_rng(0).lognormal(size=(300, 3))
    data = vae.load_data(vectors)
    samples, sorted_train = vae.train(data, 1, hidden=8).sample(2000, seed=0).numpy(), np.sort(data.train, axis=0)
    assert not np.isin(np.float32([data.units.lows, data.units.highs]), data.train).any()
    assert (sorted_train[4] < samples.min(0)).all() and (samples.max(0) < sorted_train[-5]).all()


def test_knot_next_to_a_frequent_value_does_not_disclose_its_other_neighbor():
    numbers = np.array([*[100.0] * 10, 137, *range(200, 389)])
    frequent_knot, gap_knot, *_ = Column(name="x", type="number").fit(numbers, 64, min_count=5).knots
    assert frequent_knot == 100 < gap_knot < 137 and abs(2 * gap_knot - frequent_knot - 137) > 0.5
