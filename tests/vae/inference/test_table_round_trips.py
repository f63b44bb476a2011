"""A model's output preserves the types, text formats and rows of the table that it read."""

import csv
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sweep
import vae
from sweep.results.output_writer import OutputWriter
from vae.errors import InputError

ROW_COUNT = 120
TIME_UNITS = st.sampled_from(["s", "ms", "us", "ns"])
SCALAR_TYPES = st.one_of(
    st.sampled_from(
        "int8 uint8 int32 int64 uint64 float16 float32 float64 bool string large_string date32".split()
    ).map(pa.type_for_alias),
    st.builds(pa.decimal128, st.integers(9, 38), st.integers(0, 6)),
    st.builds(
        pa.timestamp, st.sampled_from(["ms", "us", "ns"]), st.sampled_from([None, "UTC", "Asia/Tokyo", "-03:30"])
    ),
    st.builds(pa.duration, TIME_UNITS),
    st.sampled_from([pa.time32("ms"), pa.time64("us")]),
)
DICTIONARY_TYPES = st.builds(
    pa.dictionary, st.sampled_from([pa.int8(), pa.int32()]), st.sampled_from([pa.string(), pa.int64()]), st.booleans()
)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_model(data, **options):
    return vae.train(vae.load_data(data, **options), 1, hidden=8, z_dim=2)


def generate_rows(model, count=500):
    return model.table_of(model.sample(count, seed=0))


def create_cells(arrow_type, distinct_count, has_nulls):
    """Return values that use the type's precision: fractions of a second, decimals and integers beyond 2^53."""
    numbers = np.arange(ROW_COUNT) % distinct_count
    mask = (np.arange(ROW_COUNT) % 11 == 3) & has_nulls
    if pa.types.is_dictionary(arrow_type):
        return (
            pa.array(90 - numbers % 6 * 13, mask=mask).cast(arrow_type.value_type).dictionary_encode().cast(arrow_type)
        )
    if arrow_type in (pa.string(), pa.large_string()):
        return pa.array([f"'-{number % 6}'" for number in numbers], arrow_type, mask=mask)
    if pa.types.is_decimal(arrow_type):
        return pa.array(
            [Decimal(37 * int(number)).scaleb(-arrow_type.scale) for number in numbers], arrow_type, mask=mask
        )
    if pa.types.is_timestamp(arrow_type):
        return pa.array(1_700_000_000_123 + 86_400_007 * numbers, pa.timestamp("ms"), mask=mask).cast(arrow_type)
    if pa.types.is_temporal(arrow_type):
        ticks = numbers * (1000 if getattr(arrow_type, "unit", "") == "ns" else 1) * 7 + 1000
        return pa.array(ticks, pa.int32() if arrow_type.bit_width == 32 else pa.int64(), mask=mask).view(arrow_type)
    if arrow_type == pa.uint64():
        return pa.array(2**60 + 1 + numbers % 6, arrow_type, mask=mask)
    values = numbers % 2 if pa.types.is_boolean(arrow_type) else numbers / 10 if "float" in str(arrow_type) else numbers
    return pa.array(values, mask=mask).cast(arrow_type, safe=False)


@settings(max_examples=40)
@given(SCALAR_TYPES | DICTIONARY_TYPES, st.sampled_from([6, 100]), st.booleans())
@example(pa.uint64(), 6, True)
@example(pa.date32(), 100, True)
@example(pa.decimal128(38, 18), 6, True)
@example(pa.time64("ns"), 100, True)
@example(pa.decimal128(10, 2), 100, True)
@example(pa.timestamp("us", "Asia/Tokyo"), 6, True)
@example(pa.dictionary(pa.int8(), pa.int64(), True), 6, True)
def test_arrow_type_is_preserved_by_generation_and_imputation(arrow_type, distinct_count, has_nulls):
    cells = create_cells(arrow_type, distinct_count, has_nulls)
    ids = pa.array([None, *range(1234567890123456789, 1234567890123456789 + ROW_COUNT - 1)])
    pq.write_table(pa.table({"a": cells, "x": np.arange(ROW_COUNT) / 7, "id": ids}), "in.parquet")
    source, writer = pq.read_table("in.parquet"), OutputWriter(train_model("in.parquet"))
    real_values = set(source["a"].to_pylist())

    writer.samples("generated.parquet", 200)
    generated = pq.read_table("generated.parquet")["a"]
    assert generated.type == source["a"].type and (generated.null_count > 0) == has_nulls
    assert len(real_values) > 7 or set(generated.to_pylist()) <= real_values

    writer.imputed("filled.parquet", "in.parquet")
    filled = pq.read_table("filled.parquet")
    assert filled.schema == source.schema and filled["a"].null_count == 0 and filled["id"] == source["id"]
    assert filled["a"].filter(cells.is_valid()).to_pylist() == cells.drop_null().to_pylist()

    writer.samples("generated.csv", 200)
    with (
        writer._open_inputs("generated.csv") as from_text,
        writer._open_inputs("generated.parquet") as from_parquet,
    ):
        np.testing.assert_allclose(from_text.read_first(200), from_parquet.read_first(200), atol=0.02)


def test_generated_dataframe_has_the_training_dtypes():
    rows = np.arange(ROW_COUNT)
    table = pd.DataFrame(
        {
            "zone": pd.Categorical(10_000 + 977 * (rows % 8)),
            "size": pd.Categorical.from_codes(rows % 3, ["small", "medium", "large"], ordered=True),
            "opened": (pd.Timestamp("2024-01-08 09:00") + pd.to_timedelta(rows % 10, "D")).tz_localize("Asia/Tokyo"),
            "serial_bits": 2**53 + 1 + 2 * (rows % 6),
            "visits": pd.array([None if row % 9 == 0 else row % 4 for row in rows], "Int16"),
            "wait": pd.to_timedelta(rows % 5, "min"),
            "x": np.float32(rows / 7),
        }
    )
    generated = generate_rows(train_model(table))
    pd.testing.assert_series_equal(generated.dtypes, table.dtypes)
    assert all(generated[name].dropna().isin(table[name]).all() for name in table.columns.drop("x"))


def test_missing_marker_matches_float32_values():
    readings = np.float32([-999.9] * 30 + list(np.arange(90) / 7))
    rows = generate_rows(train_model(pd.DataFrame({"t": readings, "x": np.arange(ROW_COUNT) / 3}), missing=[-999.9]))
    assert rows["t"].isna().any() and rows["t"].min() >= 0


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("icd9", ["250", "250.0", "250.00", "401.1", "401.10", "V58.6"]),
        ("reference", [str(2**53 + 1 + 2 * index) for index in range(6)]),
        ("at", [f"2024-03-0{day}T09:00:00.{day}25+09:00" for day in range(1, 7)]),
        ("at", [f"2024-03-0{day} 09:00:00.12345{day}" for day in range(1, 7)]),
        ("at", [f"2024-03-0{day} 10:3{day}" for day in range(1, 7)]),
        ("at", [f"2024-03-0{day}T00:00:00" for day in range(1, 7)]),
        ("month", [f"2024-0{month}" for month in range(1, 7)]),
        ("mass", [f"123456.1234567{digit}" for digit in range(1, 7)]),
    ],
)
def test_generated_csv_keeps_the_format_of_codes_and_timestamps(name, values):
    pd.DataFrame({name: np.resize(values, 240), "x": np.arange(240) / 7}).to_csv("in.csv", index=False)
    OutputWriter(train_model("in.csv")).samples("out.csv", 1000)
    assert set(pd.read_csv("out.csv", dtype=str)[name]) == set(values)


def test_dates_without_leading_zeros_keep_their_days():
    dates = np.resize([f"2024-3-{day}" for day in range(8, 14)], ROW_COUNT)
    pd.DataFrame({"at": dates, "x": np.arange(ROW_COUNT) / 7}).to_csv("in.csv", index=False)
    OutputWriter(train_model("in.csv")).samples("out.csv", 500)
    assert set(pd.read_csv("out.csv")["at"]) == {f"2024-03-{day:02}" for day in range(8, 14)}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_compact_dates_are_generated_as_valid_dates(suffix):
    days = pd.Timestamp("2019-01-01") + pd.to_timedelta(np.arange(ROW_COUNT) * 13, "D")
    getattr(pd.DataFrame({"sold": days.strftime("%Y%m%d").astype(int)}), f"to_{suffix}")(f"in.{suffix}", index=False)
    OutputWriter(train_model(f"in.{suffix}")).samples(f"out.{suffix}", 300)
    generated = getattr(pd, f"read_{suffix}")(f"out.{suffix}")["sold"]
    assert generated.dtype == "int64" and pd.to_datetime(generated.astype(str), format="%Y%m%d").nunique() > 100


@pytest.mark.parametrize("open_count", [8, 40])
def test_sentinel_end_date_is_preserved_and_other_end_dates_follow_their_start(open_count):
    starts = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROW_COUNT) * 7, "D")
    ends = (starts + pd.to_timedelta(np.arange(ROW_COUNT) % 50 + 1, "D")).strftime("%Y-%m-%d")
    table = pd.DataFrame({"start": starts, "end": ["9999-12-31"] * open_count + list(ends[open_count:])})
    table.to_csv("in.csv", index=False)
    OutputWriter(model := vae.train("in.csv", 25, hidden=8, z_dim=2)).samples("out.csv", 1000)
    rows = pd.read_csv("out.csv")
    ended = rows[rows["end"] != "9999-12-31"].apply(pd.to_datetime)
    assert 1 - len(ended) / len(rows) == pytest.approx(open_count / ROW_COUNT, abs=0.08) and len(ended) < len(rows)
    assert (ended["end"] - ended["start"]).dt.days.between(1, 50).all() and model.score(rows).isfinite().all()


@pytest.fixture(scope="module")
def shop_writer():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "price": rng.choice([1.5, 2.5], ROW_COUNT),
            "off": [f"{percent}%" for percent in rng.choice([10, 20], ROW_COUNT)],
            "country": rng.choice(["DE", "FR"], ROW_COUNT),
            "rating": rng.choice(["Good", "Average"], ROW_COUNT),
            "x": rng.normal(size=ROW_COUNT).round(3),
        }
    )
    return OutputWriter(train_model(table))


def test_csv_imputation_changes_only_missing_cells(shop_writer):
    lines = [
        "\ufeffConfidential\r\n",
        ';price;off;country;rating;x;# items;"+/-"\r\n',
        '0;"€1,5";10%;DE;Good;0,50;1;"two\nlines"\r\n',
        "\r\n",
        '1;{};{};"FR";Average;-0,1;;=1+1\r\n',
        "2;€2,5;20%;{};Good;1;007;NA",
    ]
    Path("in.csv").write_bytes("".join(lines).format("", "?", "").encode())
    assert "3 imputed values" in shop_writer.imputed("out.csv", "in.csv")
    choices = [
        (price, off, country) for price in ("€1,5", "€2,5") for off in ("10%", "20%") for country in ("DE", "FR")
    ]
    assert Path("out.csv").read_bytes() in {"".join(lines).format(*choice).encode() for choice in choices}


def test_ambiguous_na_among_codes_is_rejected_unless_declared_missing(shop_writer):
    Path("in.csv").write_text("price,off,country,rating,x\n1.5,10%,NA,Good,0.5\n")
    with pytest.raises(InputError, match=r"column country: NA may be .* data\.missing=\[NA\]"):
        shop_writer.imputed("out.csv", "in.csv")
    assert "1 imputed value" in OutputWriter(shop_writer.model, data_overrides=["missing=[NA]"]).imputed(
        "out.csv", "in.csv"
    )


def test_inference_input_keeps_empty_rows_and_a_last_row_named_average(shop_writer):
    Path("in.csv").write_text("rating,price,off,country,x\n,,,,\nGood,1.5,10%,DE,1e6\n,,,,\nAverage,1.5,10%,DE,0\n")
    shop_writer.scores("scores.csv", "in.csv"), shop_writer.imputed("out.csv", "in.csv")
    scores, filled = pd.read_csv("scores.csv"), pd.read_csv("out.csv")
    assert scores["item"].tolist() == [0, 1, 2, 3] and scores["neg_elbo"].idxmax() == 1
    assert len(filled) == 4 and filled.notna().all(axis=None)


def test_saved_model_reads_inputs_with_training_options_and_its_output_with_defaults():
    table = pd.DataFrame({"town": np.resize(["Köln", "Málaga"], ROW_COUNT), "x": np.arange(ROW_COUNT) / 8})
    text = "a b\n" + table.to_csv(sep=" ", index=False, quoting=csv.QUOTE_NONE)
    Path("in.txt").write_bytes(text.encode("cp1252"))
    vae.save(model := train_model("in.txt", delimiter=" ", skip_rows=1, encoding="cp1252"), "model.safetensors")
    writer = sweep.open_generator(model="model.safetensors")
    (
        writer.scores("scores.csv", "in.txt"),
        writer.samples("rows.csv", 7),
        writer.scores("generated_scores.csv", "rows.csv"),
    )
    np.testing.assert_allclose(pd.read_csv("scores.csv")["neg_elbo"], model.score(table), rtol=1e-5)
    np.testing.assert_allclose(
        pd.read_csv("generated_scores.csv")["neg_elbo"], model.score(pd.read_csv("rows.csv")), rtol=1e-5
    )


def test_imputed_category_uses_the_source_spelling_and_fills_an_empty_column_of_any_dtype():
    model = train_model(pd.DataFrame({"x": np.arange(ROW_COUNT) / 7, "ok": np.resize(["yes", "no"], ROW_COUNT)}))
    Path("in.csv").write_text("x,ok\n1,TRUE\n2,FALSE\n3,\n")
    OutputWriter(model).imputed("out.csv", "in.csv")
    assert Path("out.csv").read_text().split()[-1] in ("3,TRUE", "3,FALSE")
    empty = pd.DataFrame({"x": [1.5, 2], "ok": np.nan})
    for table in (empty, empty.convert_dtypes(), empty.astype({"ok": "category"})):
        assert model.impute(table)["ok"].isin(["yes", "no"]).all()
    pq.write_table(pa.table({"x": [1.5, 2], "ok": pa.array(["no", None], pa.string_view())}), "in.parquet")
    OutputWriter(model).imputed("out.parquet", "in.parquet")
    assert pq.read_table("out.parquet")["ok"].null_count == 0


def test_blank_rows_are_imputed_and_short_rows_are_rejected():
    Path("in.csv").write_text('x\n1\n\n2\n""\n3\n')
    assert "2 imputed values" in OutputWriter(train_model(pd.DataFrame({"x": np.arange(ROW_COUNT) / 7}))).imputed(
        "out.csv", "in.csv"
    )
    assert Path("out.csv").read_text().split("\n")[1::2] == ["1", "2", "3"]
    Path("short.csv").write_text("x,y,z\n" + "1,2,3\n" * 20 + "?,?\n")
    with pytest.raises(InputError, match="Expected 3 columns, got 2"):
        vae.load_data("short.csv")


def test_durations_are_parsed_from_text_and_generated_as_categories():
    waits = pd.to_timedelta(np.arange(ROW_COUNT) * 57, "s")
    table = pd.DataFrame({"wait": waits, "band": pd.Categorical(waits[np.arange(ROW_COUNT) % 3])})
    model = train_model(table)
    assert model.items_of(table.assign(wait=waits.astype(str))).equal(model.items_of(table))
    assert generate_rows(model)["band"].nunique() == 3


def test_quoted_labels_and_postal_codes_are_generated_as_training_values():
    postal_codes = 10_001 + 911 * (np.arange(ROW_COUNT) ** 2 // 400)  # from common to rare
    table = pd.DataFrame({"class": np.resize(["'-1'", "'1'"], ROW_COUNT), "zip_code": postal_codes})
    table.assign(x=np.arange(ROW_COUNT) / 7).to_csv("in.csv", index=False)
    rows = generate_rows(train_model("in.csv"))
    assert set(rows["class"]) == set(table["class"]) and rows["zip_code"].isin(postal_codes).all()
