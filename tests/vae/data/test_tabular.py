"""Table reading: common file variants give the same items, and invalid input gives an error that names the cause."""

import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import create_people_table

from vae import load_data
from vae.data import size_limits
from vae.data.sources.csv_file import MAX_LINE_LENGTH, read_csv
from vae.data.sources.raw_table import MAX_COLUMNS
from vae.data.tabular.column import UNSEEN_VALUE, Column
from vae.errors import InputError

PEOPLE = create_people_table(120)
CLEAN_CSV = PEOPLE.to_csv(index=False)
QUOTED_NOTES = {4: '"so so', 29: '12" pipe'}
STRAY_QUOTES_TSV = "name\tpay\tnote\n" + "".join(
    f"p{row}\t{row * 7}\t{QUOTED_NOTES.get(row, 'ok')}\n" for row in range(40)
)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_text(text, name="table.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_data(name, **options)


def get_column_types(data):
    return {column.name: column.type for column in data.units.columns}


def decode_training_rows(data):
    return pd.DataFrame(data.units.to_columns(data.train, ()))


def test_summary_lists_inferred_types_and_columns_option_overrides_them():
    summary = load_text(CLEAN_CSV).describe()
    expected = ["integer: age, gain", "category: job (4)", "number: income", "boolean: pension", "date: joined"]
    assert summary[1:8] == [*expected, "excluded (identifier): id", "excluded (free text): note"]
    overridden_types = get_column_types(
        load_text(CLEAN_CSV, columns={"age": "category", "id": "integer", "gain": "IGNORE"})
    )
    assert (overridden_types["age"], overridden_types["id"], "gain" in overridden_types) == (
        "category",
        "integer",
        False,
    )


CSV_VARIANTS = {
    "Excel": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n") + ",,,,,,,\r\n",
    "tabs": PEOPLE.to_csv(index=False, sep="\t", na_rep="NA"),
    "German": PEOPLE.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "American": PEOPLE.to_csv(index=False, date_format="%m/%d/%Y", float_format="${:,.2f}".format),
    "titled": "Staff, 2020\n\n" + CLEAN_CSV,
    "padded title": "Staff,,,,,,,\n,,,,,,,\n" + CLEAN_CSV,
    "with an index": PEOPLE.to_csv(na_rep="?"),
    "German, titled": "Messung 2020\n" + PEOPLE.to_csv(index=False, sep=";", decimal=","),
    "vertical bars": PEOPLE.to_csv(index=False, sep="|"),
    "compact dates": PEOPLE.to_csv(index=False, date_format="%Y%m%d"),
    "gaps": CLEAN_CSV.replace("\n", "\n\n  \n", 9),
}


@pytest.mark.parametrize("name", CSV_VARIANTS)
def test_csv_variants_give_the_same_values(name):
    pd.testing.assert_frame_equal(
        decode_training_rows(load_text(CSV_VARIANTS[name], "other.csv")), decode_training_rows(load_text(CLEAN_CSV))
    )


def test_parquet_gzip_and_dataframe_give_the_same_items():
    PEOPLE.set_index(PEOPLE.index[::-1]).to_parquet("table.parquet")
    expected = load_text(CLEAN_CSV).train
    for data in (
        load_data("table.parquet"),
        load_data(PEOPLE),
        load_text(gzip.compress(CLEAN_CSV.encode()), "table.csv.gz"),
    ):
        np.testing.assert_array_equal(data.train, expected)


@pytest.mark.parametrize(
    ("first_row", "has_header"),
    [
        ("39, State-gov, 7.5", False),
        ("?, State-gov, ?", False),
        ("age, job, 2020", True),
        ("0,1,2", True),
        ("3,job 1,4", False),
        ("1990,place,2000", True),
    ],
)
def test_header_is_inferred_from_the_first_row(first_row, has_header):
    data = load_text(first_row + "\n" + "".join(f"{20 + row % 30}, job {row % 3}, {row}.5\n" for row in range(50)))
    assert len(data.train) + len(data.validation) == 51 - has_header and data.preprocessing.has_header == has_header


def create_csv(*values):
    """Return CSV text with a column `a` of numbers, and a column `b` of `values`."""
    return "a,b\n" + "".join(f'{row}.5,"{value}"\n' for row, value in enumerate(values))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (create_csv(*range(40), "unknown"), {}, "column b: row 41 has 'unknown'.*data.missing"),
        (create_csv(*range(40), "inf"), {}, "row 41 is infinite"),
        (
            create_csv(*(f"1,{row + 200}" for row in range(40))).replace(".5", ""),
            {},
            "1,200 may be a thousands separator or a decimal separator",
        ),
        (create_csv(*(f"0{day}/0{month}/2024" for day in range(1, 9) for month in (1, 2))), {}, "%d/%m/%Y or %m/%d/%Y"),
        (create_csv(*range(40)) + "1,2,3\n", {}, "Expected 2 columns, got 3: 1,2,3"),
        (create_csv(*range(40)) + '1,"open\n1,2\n3,4\n', {}, "quote in row 41 is not closed"),
        (create_csv(*range(40)) + "Total,780\n", {}, "summary"),
        ("price\n" + "12,50\n" * 20, {}, "one column with decimal commas"),
        (create_csv(*(f"13-Jan-{year}" for year in range(50, 99))), {}, "century of 13-Jan-50"),
        ("a,a\n" + "1,2\n" * 20, {}, "two columns named a"),
        (CLEAN_CSV.encode("utf-16"), {}, "UTF-8.*data.encoding"),
        (b"town,x\n" + "Köln,1\n".encode("cp1252") * 20, {}, "data.encoding"),
        ("a,b;c\n" * 20, {}, "may be ',' or ';'; set data.delimiter"),
        ("mass,length,kind\nkg,cm,\n" + "1.5,2,a\n" * 20, {}, r"\(kg, cm, \) appears to contain units"),
        (create_csv(*(f"{sign}{row}" for row in range(20) for sign in "$€")), {}, "different units"),
        (STRAY_QUOTES_TSV, {}, "column note: a quote in row 5 .* next 25 rows"),
        (STRAY_QUOTES_TSV.replace('12" pipe', '12"'), {}, "column note: a quote in row 5"),
        ("a" * (MAX_LINE_LENGTH + 1), {}, "line 1 is longer than the limit"),
        (CLEAN_CSV, {"delimiter": ";;"}, "delimiter: .*one ASCII character"),
        (CLEAN_CSV, {"encoding": "klingon"}, "encoding: must be a text encoding"),
        ("", {}, "0 columns"),
        ("a,b\n", {}, "no rows"),
        ("a," * MAX_COLUMNS + "a\n", {}, "50,001 columns"),
        (CLEAN_CSV, {"columns": {"incme": "number"}}, "did you mean income"),
        (CLEAN_CSV, {"columns": {"job": "number"}}, "column job: row"),
        (CLEAN_CSV, {"labels": "income"}, "income is missing in row"),
        (CLEAN_CSV, {"kind": "vector"}, "non-numeric columns: job"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_ambiguous_or_malformed_table_is_rejected(text, options, message):
    with pytest.raises(InputError, match=message):
        load_text(text, **options)


def test_postal_codes_keep_leading_zeros_and_missing_markers_are_configurable():
    assert load_text(create_csv(*["01234", "98765"] * 20)).units.columns[1].categories == ("01234", "98765")
    assert (
        np.isnan(
            decode_training_rows(load_text(create_csv(*range(40), *["-999", "lost"] * 9), missing=[-999, "lost"]))["b"]
        ).sum()
        > 9
    )


def test_transform_is_fitted_without_held_out_rows():
    table = pd.DataFrame({"x": np.arange(100) + 0.5, "word": ["a", "b"] * 50})
    held_out_index = np.random.RandomState(0).permutation(100)[-1]
    table.loc[held_out_index] = 1e9, "only here"
    data = load_data(table)
    assert max(data.units.columns[0].knots) < 100 and data.validation[-1, 1] == UNSEEN_VALUE


def test_equal_rows_are_duplicates_unless_chance_can_explain_them():
    assert "duplicates of other rows" in str(load_data(pd.concat([PEOPLE, PEOPLE]).drop(columns="id")).notes)
    assert "duplicates of other rows" in str(load_data(pd.concat([PEOPLE, PEOPLE])[["joined", "pension"]]).notes)
    with pytest.raises(InputError, match=r"may be by chance.*data\.allow_overlap"):
        load_data(PEOPLE[["job", "pension"]])
    assert len(load_data(PEOPLE[["job", "pension"]], allow_overlap=True).validation) == 12


def test_validation_rows_do_not_duplicate_training_rows():
    rng = np.random.default_rng(0)
    survey = pd.DataFrame(rng.choice(["yes", "no"], (100, 12))).add_prefix("q")
    rare_flags = pd.DataFrame((rng.random((60, 200)) < 0.005).astype(int)).add_prefix("flag").assign(x=rng.random(60))
    for data in (load_data(pd.concat([survey] * 8), allow_overlap=False), load_data(pd.concat([rare_flags] * 3))):
        assert not set(map(bytes, data.train)) & set(map(bytes, data.validation))


@settings(max_examples=60)
@given(st.lists(st.sampled_from([0, 7, np.nan]) | st.integers(-(10**9), 10**9), min_size=1, max_size=200))
def test_numeric_column_round_trips_and_decodes_within_the_training_range(numbers):
    raw = np.array([*numbers, 1], float)
    fitted = Column(name="x", type="number").fit(raw, 64)
    np.testing.assert_allclose(fitted.decode(fitted.encode(raw)), raw, atol=1e-3)
    decoded = fitted.decode(np.linspace(-50, 50, 101))
    assert not fitted.knots or np.nanmin(raw) <= decoded.min() <= decoded.max() <= np.nanmax(raw)


def test_category_spellings_are_merged_but_codes_are_case_sensitive():
    categories = load_text(create_csv(*["Male", "Male", "male", "MALE.", "Aa", "AA"] * 9)).units.columns[1].categories
    assert categories == ("AA", "Aa", "Male")


@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", "Messung 2020\na;b\n{rows}"), ("a.csv", "{rows}"), ("a.txt", "{tabbed_rows}")]
)
def test_decimal_comma_is_not_inferred_as_the_delimiter(name, text):
    rows = "".join(f"{row},25;{row % 9},5\n" for row in range(40))
    data = load_text(text.format(rows=rows, tabbed_rows=rows.replace(";", "\t")), name)
    assert list(get_column_types(data).values()) == ["number", "number"] and data.preprocessing.decimal == "comma"


def test_delimiter_skip_rows_and_encoding_options_are_applied():
    text = "a b c d e f g h\n" + PEOPLE.to_csv(index=False, sep=" ")
    data = load_text(text.encode("utf-16"), "other.csv", delimiter="space", skip_rows=1, encoding="UTF-16")
    pd.testing.assert_frame_equal(decode_training_rows(data), decode_training_rows(load_text(CLEAN_CSV)))


def test_multiline_cells_are_parsed():
    table = PEOPLE.assign(note=[f"line one\nline, two, of {row}" for row in range(len(PEOPLE))])
    pd.testing.assert_frame_equal(
        decode_training_rows(load_text(table.to_csv(index=False), "other.csv")),
        decode_training_rows(load_text(CLEAN_CSV)),
    )


def test_trailing_minus_sign_is_parsed():
    leading, trailing = (
        load_text(create_csv(*(template.format(row) for row in range(40)))) for template in ("-{}.5", "{}.5-")
    )
    np.testing.assert_array_equal(leading.train, trailing.train)
    assert leading.units == trailing.units


def test_xlsx_and_jsonl_give_the_same_items():
    table = PEOPLE.replace("=cook", "cook")  # pandas would write a formula
    table.to_json("table.jsonl", orient="records", lines=True, date_format="iso")
    with pd.ExcelWriter("table.xlsx") as workbook:
        pd.DataFrame().to_excel(workbook, sheet_name="empty")
        table.to_excel(workbook, sheet_name="staff", index=False, startrow=2)
    for name in ("table.jsonl", "table.xlsx"):
        np.testing.assert_array_equal(load_data(name).train, load_text(table.to_csv(index=False)).train)


def test_workbook_with_two_tables_requires_key():
    with pd.ExcelWriter("table.xlsx") as workbook:
        PEOPLE[:50].to_excel(workbook, sheet_name="2020", index=False)
        PEOPLE.to_excel(workbook, sheet_name="2021", index=False)
    with pytest.raises(InputError, match=r"2020, 2021; set data\.key"):
        load_data("table.xlsx")
    assert len(load_data("table.xlsx", key="2021").train) == 108


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.jsonl", '{"a": 1}\n[1]\n', "line 2 must be one JSON object"),
        ("a.xlsx", CLEAN_CSV, "is not an .xlsx workbook"),
    ],
)
def test_corrupt_xlsx_or_jsonl_is_rejected(name, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text, name)


@pytest.mark.parametrize(("name", "writer"), [("a.csv", "to_csv"), ("a.parquet", "to_parquet"), ("a.xlsx", "to_excel")])
def test_table_exceeding_memory_is_rejected(name, writer, monkeypatch):
    getattr(PEOPLE, writer)(name)
    monkeypatch.setattr(size_limits, "_get_container_memory", lambda: 10_000)
    with pytest.raises(InputError, match="half of the available memory"):
        load_data(name)


def test_long_label_does_not_widen_every_row():
    tracemalloc.start()
    try:
        data = load_text(create_csv(*"xy" * 1000, "z" * 100_000), labels="b")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert data.classes == ["(rare)", "x", "y"] and peak_bytes < 100e6  # at a fixed width, each copy is 800 MB


def test_line_may_exceed_the_csv_field_size_limit():
    Path("wide.csv").write_text(("0.123456789012345;" * 9000 + "a,b\n") * 3)
    assert len(read_csv(Path("wide.csv")).columns) == 9001


@pytest.mark.parametrize(
    ("values", "expected_type"),
    [(["1", "2", "2-", "3-"] * 10, "category"), ([10**16, *range(0, 390, 10)], "integer")],
    ids=["grades", "one long integer"],
)
def test_numeric_strings_are_categories_only_if_they_are_codes(values, expected_type):
    assert get_column_types(load_text(create_csv(*values)))["b"] == expected_type


def test_first_row_of_missing_markers_is_neither_header_nor_units():
    rows = "unknown,unknown,k\n" + "".join(f"{row}.5,{row % 7},k\n" for row in range(39))
    for text in (rows, "x,y,c\n" + rows):
        data = load_text(text, missing=["unknown"])
        assert len(data.train) + len(data.validation) == 40


def test_multiline_cell_is_distinguished_from_a_stray_quote():
    rows = "".join(f"{row}.5,{row % 7},ok\n" for row in range(39))
    data = load_text("x,y,note\n" + rows + '1,2,"Hello, Bob\nthanks, Al"\n')
    assert len(data.train) + len(data.validation) == 40
    with pytest.raises(InputError, match="a quote in row 40"):
        load_text("x,y,note\n" + rows + '1,2,"so so\n3,4,12" pipe\n')


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz"])
def test_truncated_gzip_error_names_the_file(name):
    with pytest.raises(InputError, match=name):
        load_text(gzip.compress(CLEAN_CSV.encode())[:40], name)


def test_values_unsupported_by_arrow_are_read_as_text():
    table = PEOPLE[["income"]].assign(huge=[2**70 + row % 2 for row in range(120)], raw=pd.Categorical([b"\xff"] * 120))
    assert get_column_types(load_data(table)) == {"income": "number", "huge": "category"}
    lines = "".join(f'{{"x": {row}.5, "word": "a\\ud83d"}}\n' for row in range(20))
    assert get_column_types(load_text(lines, "a.jsonl")) == {"x": "number", "word": "category"}


def test_column_fields_are_serialized_under_their_stored_keys():
    column = Column(name="end", type="date", missing_marker="?", base_date_index=0)
    stored = column.model_dump(exclude_defaults=True)
    assert stored == {"name": "end", "type": "date", "blank": "?", "after": 0}
    assert Column(**stored) == column
