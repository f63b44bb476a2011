"""The plot that compares generated rows with real rows, and the statistics in its PNG metadata."""

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image
from samples import load_sample_data
from scipy.stats import chi2_contingency

import vae
from vae.plotting.associations import compute_associations
from vae.plotting.fonts import FontSelector
from vae.plotting.histograms import assign_bins
from vae.plotting.model_previews import render_samples
from vae.plotting.table_overview import draw_overview
from vae.plotting.table_summary import read_summary, summarize_table
from vae.support.files import save_png


def draw_columns(*names):
    table = {name: np.arange(50.0) for name in names}
    return np.asarray(draw_overview(summarize_table(table, table, names)))


@pytest.mark.parametrize(
    "names", [("年齢", "収入"), ("survey_" * 5 + "a", "survey_" * 5 + "b"), ("x" * 900 + "a", "x" * 900 + "b")]
)
def test_overview_renders_distinct_column_names_differently(names):
    assert not np.array_equal(*map(draw_columns, names))


def test_select_font_falls_back_to_installed_font_or_escapes(tmp_path, monkeypatch):
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "glyph"])
    builder.setupCharacterMap({ord("齢"): "glyph"})
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in (".notdef", "glyph")})
    builder.setupHorizontalMetrics(dict.fromkeys((".notdef", "glyph"), (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Japanese", "styleName": "Regular"})
    builder.save(tmp_path / "japanese.ttf")
    (tmp_path / "corrupt.ttf").write_text("not a font")
    monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: list(map(str, tmp_path.iterdir())))

    texts = ["齢", "직 é", "é"]
    selections = [FontSelector(texts).select_font(text, 16) for text in texts]
    expected = [("齢", "Japanese"), ("\\uc9c1 é", "DejaVu Sans"), ("é", "DejaVu Sans")]
    assert [(text, font.getname()[0]) for text, font in selections] == expected


def test_summary_of_wide_table_reports_shown_column_count():
    table = {f"c{index}": np.arange(20.0) * (index >= 10) for index in range(200)} | {"empty": np.full(20, np.nan)}
    summary = summarize_table(table, table, table)
    assert summary.scope.startswith("60 of 201 columns")
    assert (summary.histograms[0].title, summary.histograms[-1].title) == ("1. c10", "60. c199")


@pytest.mark.parametrize(
    ("modality_name", "scope"), [("vector", "All 7 columns"), ("counts", "32 statistics of 60 columns")]
)
def test_saved_png_contains_table_summary(modality_name, scope, tmp_path):
    data = load_sample_data(modality_name)
    save_png(render_samples(vae.train(data, epochs=1, hidden=8), data.validation), tmp_path / "samples.png")
    with Image.open(tmp_path / "samples.png") as image:
        summary = read_summary(image)
    assert summary.scope == scope
    totals = [[sum(histogram.real), sum(histogram.generated)] for histogram in summary.histograms]
    np.testing.assert_allclose(totals, 1, atol=2e-3)


@pytest.mark.parametrize(
    ("values", "expected_counts"),
    [
        ([1.0] * 6 + [3.0] * 6 + [np.nan], {"1": 6, "2": 0, "3": 6, "missing": 1}),
        ([0.0] * 20 + [-7.0, 123456.0, np.inf], {"< 0": 1, "0": 20, "1+": 2}),
        (np.float32([0.7] * 5 + [0.9] * 5), {"0.7 to 0.8": 5, "0.8 to 0.9": 0, "0.9 to 1": 5}),
        ([np.nan] * 2, {"missing": 2}),
        (np.array([*"aaabbccdde", None], object), {"a": 3, "b": 2, "c": 2, "others": 3, "missing": 1}),
    ],
)
def test_assign_bins_uses_round_edges_and_separates_outliers_and_missing_values(values, expected_counts):
    indices, labels = assign_bins(np.asarray(values), 3)
    assert list(zip(labels, np.bincount(indices), strict=True)) == list(expected_counts.items())


def test_associations_match_pandas_and_scipy():
    rng = np.random.default_rng(0)
    values = 1e6 + rng.normal(size=(300, 3)) @ rng.normal(size=(3, 3))
    signs = np.where(values[:, 0] > 1e6, "positive", "negative").astype(object)
    sizes = np.array(["small", "medium", "large"], object)[np.digitize(values[:, 1] - 1e6, [-0.5, 0.5])]
    values[rng.random(values.shape) < 0.2] = np.nan
    matrix = compute_associations([*values.T, np.ones(300), signs, sizes, signs])

    np.testing.assert_allclose(matrix[:3, :3], pd.DataFrame(values).corr(), atol=1e-8)
    phi_squared = chi2_contingency(pd.crosstab(signs, sizes)).statistic / 300
    assert matrix[4, 5] == pytest.approx(np.sqrt((phi_squared - 2 / 299) / (1 - 1 / 299)))
    assert matrix[4, 6] == pytest.approx(1)
    assert compute_associations([1e300 * values[:, 0], -values[:, 0]])[0, 1] == pytest.approx(-1)
    assert matrix[3].tolist() == [0, 0, 0, 1, 0, 0, 0]
