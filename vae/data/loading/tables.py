"""Infers whether a table holds typed columns or only stores images, vectors or counts, and calls that reader."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from vae.data.counts.reader import is_likely_counts
from vae.data.image.pillow_reader import read_pillow_images
from vae.data.loading.arrays import read_arrays
from vae.data.loading.transposed_tables import read_transposed_or_reject_ambiguous
from vae.data.options import is_annotation_file
from vae.data.raw import RawArray, RawDataset
from vae.data.request import ReadRequest
from vae.data.sources.base import RawImages
from vae.data.sources.raw_table import RawTable
from vae.data.tabular.reader import (
    ParsedColumns,
    decode_labels,
    find_labels,
    iter_column_type_notes,
    read_inference_table,
    read_training_table,
)
from vae.data.tabular.type_inference import ColumnTypeInferrer
from vae.errors import InputError
from vae.support.formatting import format_names

_MIN_MATRIX_COLUMNS = 200


def read_raw_table(table: RawTable, request: ReadRequest) -> RawDataset:
    """Read `table` as typed columns, as a column of images or arrays, or as a numeric matrix.

    Args:
        table: The columns, before type inference.
        request: How to read them.

    Returns:
        The training split, with its modality, transform and preprocessing.

    Raises:
        InputError: If the table is empty or ambiguous, or does not fit the modality.
    """
    options, schema = request.options, request.schema
    if schema and schema.modality.requires_dataframe:
        return read_inference_table(table, request)
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    if dataset := read_transposed_or_reject_ambiguous(table.name, table.columns, request):
        return dataset
    preprocessing = request.trained_preprocessing
    inferrer = ColumnTypeInferrer(table, options, preprocessing.decimal if preprocessing else None)
    has_label_column = options.labels and not is_annotation_file(options.labels)
    label_column = inferrer.resolve_column_name("labels", str(options.labels)) if has_label_column else None
    if options.kind != "table" and (name := _find_item_column(inferrer, request.trained_key)):
        return _read_item_column(
            inferrer, name, label_column or ("label" if "label" in table.columns else None), request
        )
    batch_column = options.batch and inferrer.resolve_column_name("batch", options.batch)
    if schema and schema.transform.batch_key in table.columns:
        batch_column = schema.transform.batch_key
    trained_features = preprocessing.features if preprocessing else ()
    expected_columns = set(trained_features or table.columns)
    if trained_features:  # so that no feature is inferred to be an ID
        inferrer.explicit_types |= dict.fromkeys(expected_columns, "number")
    names = [name for name in table.columns if name != batch_column and name in expected_columns]
    parsed_columns = {name: inferrer.infer_column(name, is_label=name == label_column) for name in names}
    if options.kind == "table" or (
        options.kind == "auto" and not (schema or options.shape or batch_column or _is_matrix(parsed_columns))
    ):
        return read_training_table(inferrer, parsed_columns)
    return _read_matrix(inferrer, parsed_columns, batch_column, request)


def _select_feature_columns(parsed_columns: ParsedColumns) -> dict[str, tuple[Any, NDArray[Any]]]:
    return {
        name: parsed
        for name, parsed in parsed_columns.items()
        if not isinstance(parsed, str) and not parsed[0].is_label
    }


def _is_matrix(parsed_columns: ParsedColumns) -> bool:
    """Return whether the features are many complete columns of one numeric type that form a matrix.

    They do if they look like counts, or if their names are a series such as pixel0, pixel1.
    """
    features = _select_feature_columns(parsed_columns)
    types = {column.type for column, _ in features.values()}
    if (
        len(features) < _MIN_MATRIX_COLUMNS
        or types not in ({"number"}, {"integer"})
        or any(np.isnan(values).any() for _, values in features.values())
    ):
        return False
    has_serial_names = len({re.sub(r"[\d.]+", "0", name) for name in features}) == 1
    return has_serial_names or is_likely_counts(np.stack([values[:1000] for _, values in features.values()], axis=1))


def _read_matrix(
    inferrer: ColumnTypeInferrer, parsed_columns: ParsedColumns, batch_column: str | None, request: ReadRequest
) -> RawDataset:
    features, table = _select_feature_columns(parsed_columns), inferrer.table
    non_numeric_names = [name for name, (column, _) in features.items() if column.type not in ("number", "integer")]
    if non_numeric_names:
        raise InputError(
            f"{table.name} has non-numeric columns: {format_names(non_numeric_names)}. "
            "Select one as data.labels, ignore them in data.columns, or set data.kind=table"
        )
    if not features:
        raise InputError(f"{table.name} has none of the expected feature columns; it has {format_names(table.columns)}")
    matrix = np.stack([values for _, values in features.values()], axis=1)
    labels, batches = find_labels(parsed_columns, table), _read_label_strings(inferrer, batch_column)
    array = RawArray(table.name, matrix, labels, batches=batches, feature_names=tuple(features))
    dataset = read_arrays({"train": array}, request)
    preprocessing = dataset.preprocessing.model_copy(
        update={"has_header": table.has_header, "decimal": inferrer.decimal}
    )
    notes = [] if request.schema else [*table.notes, *iter_column_type_notes(parsed_columns)]
    return replace(dataset, preprocessing=preprocessing, notes=notes + dataset.notes)


def _read_label_strings(inferrer: ColumnTypeInferrer, column_name: str | None) -> NDArray[Any] | None:
    parsed = inferrer.infer_column(column_name, is_label=True) if column_name else ""
    return None if isinstance(parsed, str) else decode_labels(*parsed, inferrer.table)


def _is_image_type(arrow_type: Any) -> bool:
    return bool(pa.types.is_struct(arrow_type) and arrow_type.get_field_index("bytes") >= 0)


def _find_item_column(inferrer: ColumnTypeInferrer, trained_key: str | None) -> str | None:
    """Return the column whose cells are entire items: `data.key`, `trained_key` or a Hugging Face image column."""
    if inferrer.options.key:
        return inferrer.resolve_column_name("key", inferrer.options.key)
    if trained_key in inferrer.table.columns and pa.types.is_nested(inferrer.table.columns[trained_key].type):
        return trained_key
    image_columns = [name for name, cells in inferrer.table.columns.items() if _is_image_type(cells.type)]
    if len(image_columns) > 1:
        raise InputError(
            f"{inferrer.table.name} has images in {' and '.join(image_columns)}; set data.key to one of them"
        )
    return next(iter(image_columns), None)


def _read_item_column(
    inferrer: ColumnTypeInferrer, item_column: str, label_column: str | None, request: ReadRequest
) -> RawDataset:
    cells, labels = inferrer.table.columns[item_column], _read_label_strings(inferrer, label_column)
    description = f"{item_column} in {inferrer.table.name}"
    if not _is_image_type(cells.type):
        try:
            return read_arrays({"train": RawArray(description, np.array(cells.to_pylist()), labels)}, request)
        except ValueError:
            raise InputError(f"{description} must contain images, or numeric lists of equal length") from None
    encoded_images = cells.field("bytes")

    @contextmanager
    def open_image(index: int) -> Iterator[Image.Image]:
        yield Image.open(io.BytesIO(encoded_images[index].as_py() or b""))

    images = RawImages(
        [f"{row} of {description}" for row in range(len(cells))], open_image, None if labels is None else [*labels]
    )
    return read_pillow_images({"train": images}, request, is_thread_safe=True)
