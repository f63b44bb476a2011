"""The source for a table file."""

from dataclasses import dataclass
from pathlib import Path
from typing import override

from vae.data.preprocessing import PreprocessingConfig
from vae.data.request import ReadRequest
from vae.data.sources.base import Source, SourceContent
from vae.data.sources.raw_table import RawTable
from vae.data.sources.table_formats import read_table_file
from vae.errors import InputError


@dataclass(frozen=True)
class TableFile(Source):
    """A CSV, Parquet, Excel or JSON Lines file."""

    path: Path

    @override
    def list_files(self) -> list[Path]:
        return [self.path]

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        table = load_raw_table(self.path, request)
        if self.path.suffix.lower() == ".xlsx":  # data.key has selected a worksheet, so it does not name a column
            request = request.with_options(key=None)
        return SourceContent(table, request)


def load_raw_table(path: Path, request: ReadRequest) -> RawTable:
    """Read the table file at `path`.

    An inference input may have the training file's format, or the default format that generated rows are written in.
    Both are tried, and the one that has the model's columns is returned.

    Raises:
        InputError: If neither can be read, or both fit and differ in their number of rows.
    """
    preprocessing = request.trained_preprocessing or PreprocessingConfig()
    options = request.options.model_copy(update={"missing": (*preprocessing.missing, *request.options.missing)})
    stored_options = preprocessing.reader_options
    training_options = options.model_copy(update=stored_options | options.model_dump(exclude_defaults=True))
    if training_options == options:
        return read_table_file(path, options, request.is_for_training)
    tables, errors = [], []
    for candidate in (options, training_options):
        try:
            tables.append(read_table_file(path, candidate, request.is_for_training))
        except InputError as error:
            errors.append(error)
    if not tables:
        raise errors[0]
    required_columns = (
        request.schema.transform.get_required_columns(preprocessing.features) if request.schema else set()
    )
    matching_tables = [table for table in tables if required_columns <= table.columns.keys()] or tables[:1]
    if len(matching_tables[0]) != len(matching_tables[-1]):
        option = "skip_rows" if "skip_rows" in stored_options else "header"
        raise InputError(
            f"{path} has {len(matching_tables[0]):,} rows, or {len(matching_tables[-1]):,} "
            f"with the reader options of the training table; set data.{option}"
        )
    return matching_tables[0]
