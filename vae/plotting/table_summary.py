"""The statistics that compare generated rows with real rows. They are stored as metadata in the PNG of their plot."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass

import numpy as np
from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo

from vae.data.transform import Rows
from vae.plotting.associations import compute_associations
from vae.plotting.histograms import MISSING_LABEL, assign_bins
from vae.support.formatting import format_count

_MAX_COLUMN_COUNT, _MAX_BIN_COUNT = 60, 20
_PNG_KEY = "vae-table-summary-1"  # a change to the fields needs a new key


@dataclass(frozen=True)
class Histogram:
    """The distribution of one column in the real and the generated rows, over the same bins."""

    title: str
    """The column's name, prefixed with its number in the association matrices."""
    bin_labels: list[str]
    real: list[float]
    """The fraction of the rows in each bin, as in `generated`."""
    generated: list[float]

    @property
    def axis_labels(self) -> tuple[str, str]:
        """The labels of the left and right ends of the x-axis."""
        first, *others = self.bin_labels
        return first, ", ".join(others[-2:] if others[-1:] == [MISSING_LABEL] else others[-1:])


@dataclass(frozen=True)
class TableSummary:
    """The histograms and the association matrices of real and generated rows."""

    scope: str
    """A caption that says which of the table's columns `histograms` covers."""
    histograms: list[Histogram]
    associations: dict[str, list[list[float]]]
    """A matrix for "real" and one for "generated", in the order of `histograms`."""


def summarize_table(real: dict[str, Rows], generated: dict[str, Rows], column_names: Collection[str]) -> TableSummary:
    """Compare real and generated rows. A wide table is reduced to a subset of its columns.

    Args:
        real: The values of the real rows, by the name of a column or of a statistic derived from the columns.
        generated: The values of the generated rows, with the same keys.
        column_names: The names of the table's columns, for the caption.

    Returns:
        The summary.
    """
    names, count_text = list(real), format_count(len(column_names), "column")
    scope = f"All {count_text}" if real.keys() == set(column_names) else f"{len(real)} statistics of {count_text}"
    if len(names) > _MAX_COLUMN_COUNT:
        varying = [name for name in names if _has_variation(real[name])] or names
        indices = np.linspace(0, len(varying) - 1, min(len(varying), _MAX_COLUMN_COUNT)).round().astype(int)
        names = [varying[index] for index in indices]
        scope = f"{len(names)} of {count_text}, evenly spaced among those that vary"
    histograms = [
        _compute_histogram(f"{number}. {name}", real[name], generated[name]) for number, name in enumerate(names, 1)
    ]
    associations = {
        source: compute_associations([table[name] for name in names]).round(2).tolist()
        for source, table in (("real", real), ("generated", generated))
    }
    return TableSummary(scope, histograms, associations)


def _has_variation(values: Rows) -> bool:
    is_all_nan = values.dtype != object and np.isnan(values).all()
    return bool((values != values[0]).any() and not is_all_nan)


def _compute_histogram(title: str, real: Rows, generated: Rows) -> Histogram:
    indices, labels = assign_bins(np.concatenate([real, generated]), _MAX_BIN_COUNT)
    real_fractions, generated_fractions = (
        (np.bincount(subset, minlength=len(labels)) / len(subset)).round(4).tolist()
        for subset in np.split(indices, [len(real)])
    )
    return Histogram(title, labels, real_fractions, generated_fractions)


def attach_summary(image: Image, summary: TableSummary) -> None:
    """Make `image.save` write `summary` as a PNG text chunk, from which the report draws it as HTML."""
    chunks = PngInfo()
    chunks.add_text(_PNG_KEY, json.dumps(asdict(summary)))
    image.encoderinfo = {"pnginfo": chunks}


def read_summary(image: Image) -> TableSummary | None:
    """Return the summary that `attach_summary` stored in a PNG, or None if it has none."""
    if _PNG_KEY not in image.info:
        return None
    fields = json.loads(image.info[_PNG_KEY])
    return TableSummary(**fields | {"histograms": [Histogram(**histogram) for histogram in fields["histograms"]]})
