"""In-memory data. For training it is saved to a content-addressed file, and then read like any other source."""

import hashlib
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from vae.data.loading.source import read_content
from vae.data.options import DataOptions
from vae.data.raw import RawArray
from vae.data.request import ReadRequest
from vae.data.schema import DataSchema
from vae.data.sources.anndata_file import read_anndata
from vae.data.sources.array_formats import tensor_to_array
from vae.data.sources.base import SourceContent
from vae.data.sources.raw_table import RawTable
from vae.data.sources.stored_array import import_hdf5_dependency
from vae.data.sparse import SparseRows
from vae.data.transform import Rows
from vae.errors import InputError
from vae.support.files import wrap_write_errors


def is_in_memory(data: object) -> bool:
    """Return whether `data` is an array, a tensor, a sparse matrix, a DataFrame or an AnnData."""
    return getattr(data, "ndim", 0) > 1 or _is_anndata(data)


def _is_anndata(data: object) -> bool:
    return hasattr(data, "obs_names") and hasattr(data, "layers")  # anndata is an optional dependency


def to_items(data: Any, schema: DataSchema) -> Rows:
    """Convert in-memory data to a trained model's items, without writing a file.

    Args:
        data: A DataFrame, an AnnData or a sparse matrix.
        schema: The model's schema.

    Returns:
        A float array of shape (N, *schema.shape).

    Raises:
        InputError: If `data` does not match `schema`.
    """
    request = ReadRequest.for_schema(schema, DataOptions(), Path())
    if _is_anndata(data):
        content = read_anndata(data.to_memory() if data.isbacked else data, "the data", request)
    elif hasattr(data, "tocsr"):
        content = SourceContent({"train": RawArray("the data", SparseRows.from_matrix(data, "the data"))}, request)
    else:
        content = SourceContent(to_raw_table(data), request)
    split = read_content(content).splits["train"].apply_transform(schema.transform)
    items = np.array(split.read(range(split.count)))
    return items if items.dtype.kind == "f" else items / np.float32(schema.transform.dtype_scales[items.dtype.name])


def to_raw_table(frame: Any) -> RawTable:
    """Convert a DataFrame to Arrow columns, without its index."""
    from vae.data.sources.table_formats import create_raw_table

    return create_raw_table(to_arrow_table(frame), "the table")


def to_arrow_table(frame: Any) -> Any:
    """Convert a DataFrame to a `pyarrow.Table`, without its index.

    A column of mixed Python objects becomes strings. Periods and intervals become categories.
    """
    import pandas as pd
    import pyarrow as pa

    def convert_series(series: Any) -> Any:
        try:
            array = pa.array(series, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            return pa.array(series.astype("string"), from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
        strings = series.astype(object).map(str, na_action="ignore")
        return pa.array(strings, pa.string(), from_pandas=True).dictionary_encode()

    frame = frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame)
    return pa.table([convert_series(series) for _, series in frame.items()], names=list(map(str, frame.columns)))


def save_in_memory_data(data: Any, directory: Path) -> Path:
    """Write `data` to a file in `directory` whose name contains its content hash, and return the path."""
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory, prefix=".") as scratch_directory:
            scratch_path = _write_data(data, Path(scratch_directory))
            with scratch_path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
            path = directory / scratch_path.with_stem(f"{scratch_path.stem}-{digest}").name
            return path if path.exists() else scratch_path.rename(path)


def _write_data(data: Any, directory: Path) -> Path:
    if hasattr(data, "columns"):
        import pyarrow.parquet as pq

        pq.write_table(to_arrow_table(data), path := directory / "table.parquet")
    elif _is_anndata(data):
        _write_anndata(data.to_memory() if data.isbacked else data, path := directory / "anndata.h5ad")
    elif hasattr(data, "tocsr"):
        from scipy.sparse import save_npz

        save_npz(path := directory / "matrix.npz", SparseRows.from_matrix(data, "the data").matrix, compressed=False)
    elif (values := np.asarray(tensor_to_array(data) if hasattr(data, "detach") else data)).dtype.kind in "buif":
        np.save(path := directory / "array.npy", values)
    else:
        raise InputError(f"an array must have a numeric dtype, got {values.dtype}; pass a table as a DataFrame")
    return path


def _write_anndata(data: Any, path: Path) -> None:
    """Write only what the reader uses, since `uns` may hold arbitrary objects. `data` is not modified."""
    import pandas as pd

    anndata = import_hdf5_dependency("anndata", path)

    def to_writable_series(column: Any) -> Any:
        values = pd.Series(column.tolist(), column.index)
        return values if values.dtype.kind in "buif" else values.map(str, na_action="ignore").astype("category")

    def drop_columns(frame: Any) -> Any:
        return pd.DataFrame(index=frame.index.rename(None))

    names = [name for name in data.obs if isinstance(name, str) and "/" not in name]  # "/" is HDF5's path separator
    obs = drop_columns(data.obs).assign(**{name: to_writable_series(data.obs[name]).array for name in names})
    layers = {name: layer for name, layer in data.layers.items() if name is not None}
    raw = None if data.raw is None else {"X": data.raw.X, "var": drop_columns(data.raw.var)}
    with warnings.catch_warnings(action="ignore"):  # about duplicate names, which the reader makes unique
        anndata.AnnData(data.X, obs, drop_columns(data.var), layers=layers, raw=raw).write_h5ad(path)
