"""A plot that compares generated rows with real rows: each column's histogram, and the association matrices.

It is drawn with Pillow, since every worker draws one at every checkpoint and Matplotlib would take a second.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vae.plotting.fonts import FontSelector
from vae.plotting.table_summary import Histogram, TableSummary, attach_summary

_HISTOGRAMS_PER_ROW, _MAX_TITLE_LINES, _MAX_LABEL_LINES, _MAX_MATRIX_TICKS = 4, 3, 2, 20
# In pixels.
_CELL_WIDTH, _MARGIN, _HEADER_HEIGHT, _BARS_HEIGHT, _MATRIX_SIDE = 280, 16, 48, 80, 440
_TITLE_SIZE, _LABEL_SIZE, _LINE_HEIGHT = 16, 14, 20
_PLOT_WIDTH = _CELL_WIDTH - 2 * _MARGIN
_REAL_COLOR, _GENERATED_COLOR, _TEXT_COLOR, _AXIS_COLOR = "#a9b1bc", "#e07b1a", "#1c2430", "#6b7280"
_POSITIVE_RGB, _NEGATIVE_RGB = (37, 99, 176), (194, 59, 59)


class _WrappedText(NamedTuple):
    lines: list[str]
    font: ImageFont.FreeTypeFont


def draw_overview(summary: TableSummary) -> Image.Image:
    """Plot `summary`, and attach it to the image as PNG metadata."""
    histograms = summary.histograms
    fonts = FontSelector(text for histogram in histograms for text in (histogram.title, *histogram.axis_labels))
    titles = [
        _wrap_text(fonts, histogram.title, _TITLE_SIZE, _PLOT_WIDTH, _MAX_TITLE_LINES) for histogram in histograms
    ]
    title_height = _LINE_HEIGHT * max(len(title.lines) for title in titles) + 4
    row_height = title_height + _BARS_HEIGHT + _MAX_LABEL_LINES * _LINE_HEIGHT + 8
    matrix_top = _HEADER_HEIGHT + row_height * math.ceil(len(histograms) / _HISTOGRAMS_PER_ROW)
    image = Image.new("RGB", (_HISTOGRAMS_PER_ROW * _CELL_WIDTH, matrix_top + _MATRIX_SIDE + 60), "white")
    draw = ImageDraw.Draw(image)
    _, font = fonts.select_font("", _TITLE_SIZE)
    for left, label, color in (
        (_MARGIN, "real, held out", _REAL_COLOR),
        (_CELL_WIDTH + _MARGIN, "generated", _GENERATED_COLOR),
    ):
        draw.rectangle((left, 12, left + 18, 30), color)
        draw.text((left + 26, 21), label, _TEXT_COLOR, font, "lm")
    draw.text((image.width - _MARGIN, 21), summary.scope, _TEXT_COLOR, font, "rm")
    for index, (histogram, title) in enumerate(zip(histograms, titles, strict=True)):
        row, column = divmod(index, _HISTOGRAMS_PER_ROW)
        left, top = column * _CELL_WIDTH + _MARGIN, _HEADER_HEIGHT + row * row_height
        _draw_text(draw, title, left, top, _TEXT_COLOR, "la")
        _draw_histogram(draw, fonts, histogram, left, top + title_height + _BARS_HEIGHT)
    for index, (source, matrix) in enumerate(summary.associations.items()):
        left = index * image.width // 2 + 4 * _MARGIN
        draw.text((left, matrix_top + 4), f"correlations: {source}", _TEXT_COLOR, font)
        _draw_matrix(image, fonts, matrix, left, matrix_top + 32)
    attach_summary(image, summary)
    return image


def _wrap_text(fonts: FontSelector, text: str, size: int, width: float, max_line_count: int) -> _WrappedText:
    """Wrap `text` to `width` pixels. If it is too long, elide the middle: similar names tend to differ at the end."""
    remainder, font = fonts.select_font(text, size)
    lines: list[str] = []
    lengths = range(1, int(width))
    while font.getlength(remainder) > width:
        if len(lines) == max_line_count - 1:
            length = bisect_right(lengths, width, key=lambda count: font.getlength(f"...{remainder[-count:]}"))
            return _WrappedText([*lines, f"...{remainder[-length:]}"], font)
        length = bisect_right(lengths, width, key=lambda count: font.getlength(remainder[:count]))
        lines.append(remainder[:length])
        remainder = remainder[length:]
    return _WrappedText([*lines, remainder], font)


def _draw_text(draw: ImageDraw.ImageDraw, text: _WrappedText, x: int, top: int, color: str, anchor: str) -> None:
    for index, line in enumerate(text.lines):
        draw.text((x, top + index * _LINE_HEIGHT), line, color, text.font, anchor)


def _draw_histogram(
    draw: ImageDraw.ImageDraw, fonts: FontSelector, histogram: Histogram, left: int, bottom: int
) -> None:
    bin_width, scale = _PLOT_WIDTH / len(histogram.real), _BARS_HEIGHT / max(histogram.real + histogram.generated)
    for offset, fractions, color in ((0, histogram.real, _REAL_COLOR), (0.42, histogram.generated, _GENERATED_COLOR)):
        for index in np.flatnonzero(fractions):
            start = left + (index + offset) * bin_width
            draw.rectangle((start, bottom - fractions[index] * scale, start + 0.4 * bin_width, bottom), color)
    draw.line((left, bottom, left + _PLOT_WIDTH, bottom), _AXIS_COLOR)
    for label, x, anchor in zip(histogram.axis_labels, (left, left + _PLOT_WIDTH), ("la", "ra"), strict=True):
        text = _wrap_text(fonts, label, _LABEL_SIZE, _PLOT_WIDTH / 2 - 2, _MAX_LABEL_LINES)
        _draw_text(draw, text, x, bottom + 3, _AXIS_COLOR, anchor)


def _draw_matrix(image: Image.Image, fonts: FontSelector, matrix: list[list[float]], left: int, top: int) -> None:
    values = np.array(matrix)[..., None]
    colors = 255 - np.abs(values) * (255 - np.where(values > 0, _POSITIVE_RGB, _NEGATIVE_RGB))
    heatmap = Image.fromarray(colors.astype(np.uint8))
    image.paste(heatmap.resize((_MATRIX_SIDE, _MATRIX_SIDE), Image.Resampling.NEAREST), (left, top))
    draw, (_, font) = ImageDraw.Draw(image), fonts.select_font("", _LABEL_SIZE)
    for index in range(0, len(matrix), math.ceil(len(matrix) / _MAX_MATRIX_TICKS)):
        center = (index + 0.5) * _MATRIX_SIDE / len(matrix)
        draw.text((left - 6, top + center), str(index + 1), _AXIS_COLOR, font, "rm")
        draw.text((left + center, top + _MATRIX_SIDE + 4), str(index + 1), _AXIS_COLOR, font, "ma")
