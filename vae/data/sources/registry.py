"""Selects the `Source` for `data.source`."""

from pathlib import Path

from vae.data.options import BUILTIN_DATASETS, TORCHVISION_PREFIX, DataOptions, find_torchvision_name
from vae.data.sources.anndata_file import AnnDataFile
from vae.data.sources.array_file import ArrayFile
from vae.data.sources.array_formats import ARRAY_READERS
from vae.data.sources.base import Source
from vae.data.sources.builtin import create_builtin_source
from vae.data.sources.directory import DirectorySource, is_image_file
from vae.data.sources.file_formats import is_table_file
from vae.data.sources.idx import IdxFile
from vae.data.sources.tiff import is_multipage_tiff
from vae.data.sources.torch_datasets import FunctionSource, TorchvisionSource
from vae.data.sources.zip_archive import ZipArchive
from vae.errors import InputError
from vae.support.user_code import is_reference


def find_source(options: DataOptions) -> Source:
    """Select the source for `options.source`, without reading it.

    Args:
        options: The data options.

    Returns:
        The source.

    Raises:
        InputError: If `options.source` is neither a known dataset nor an existing path.
    """
    source, path = options.source, Path(options.source)
    if source in BUILTIN_DATASETS:
        return create_builtin_source(source)
    if source.startswith(TORCHVISION_PREFIX):
        if not (class_name := find_torchvision_name(source.removeprefix(TORCHVISION_PREFIX))):
            raise InputError(f"data: torchvision has no dataset {source.removeprefix(TORCHVISION_PREFIX)}")
        return TorchvisionSource(class_name)
    if is_reference(path.name) and not path.exists():
        return FunctionSource(path.name.replace(".py:", ":"), path.parent.absolute())
    if not path.exists():
        raise InputError(f"data: no such file or directory: {path}")
    return _create_path_source(path)


def _create_path_source(path: Path) -> Source:
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix in ARRAY_READERS and (not is_image_file(path) or is_multipage_tiff(path)):
        return ArrayFile(path)
    if suffix == ".h5ad":
        return AnnDataFile(path)
    if suffix == ".zip":
        return ZipArchive(path, _create_path_source)
    if suffix and is_table_file(path):
        from vae.data.sources.table_file import TableFile  # PyArrow is slow to import

        return TableFile(path)
    return IdxFile.find_at_path(path) or DirectorySource(path)
