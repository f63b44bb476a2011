"""Validation of output paths, so that a command never overwrites its inputs or adds files to a dataset."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from vae.data.sources.directory import resolve_source_paths, would_be_read_as_item
from vae.data.sources.idx import IdxFile
from vae.errors import InputError
from vae.plotting.output_files import is_output_directory
from vae.support.files import StrPath


@contextmanager
def guard_output_path(
    output_path: StrPath, input_paths: Iterable[Path], training_paths: Iterable[Path]
) -> Iterator[None]:
    """Validate `output_path` before the block writes it. Then delete the stale file list of an `.npy` file.

    Args:
        output_path: The output file or directory.
        input_paths: The files and directories that the command reads.
        training_paths: The data sources of the workspace's sweeps.

    Raises:
        InputError: If writing `output_path` would overwrite one of those sources, or would add an item to one.
    """
    for source in input_paths:
        # Allow a new file in a source that contains the current directory, where outputs go by default.
        contains_cwd = Path.cwd().is_relative_to(source.resolve())
        _validate_output_path(output_path, source, None if contains_cwd else "would be read as input next time")
    for source in training_paths:
        _validate_output_path(output_path, source, "would become training data")
    yield
    if Path(output_path).suffix.lower() == ".npy":
        get_file_list_path(Path(output_path).expanduser()).unlink(missing_ok=True)


def get_file_list_path(latents_path: Path) -> Path:
    """Return the path of the text file that lists the source file of each row of `latents_path`."""
    return latents_path.with_name(f"{latents_path.name}.txt")


def _validate_output_path(output_path: StrPath, source: Path, new_file_consequence: str | None) -> None:
    """Raise an InputError if `output_path` overwrites `source`, or adds a file to it and a consequence is set."""
    path = Path(output_path).expanduser()
    overwrites_source = path.exists() and source.exists() and path.samefile(source)
    if (
        source.is_dir()
        and (is_output_directory(output_path) or would_be_read_as_item(source, path))
        and not IdxFile.find_at_path(source)
    ):
        source_paths = resolve_source_paths(source)
        nearest_directory = next(ancestor for ancestor in (path, *path.absolute().parents) if ancestor.is_dir())
        is_inside_source = nearest_directory.resolve() in source_paths
        overwrites_source = path.is_file() and (is_inside_source or path.resolve() in source_paths)
        if is_inside_source and not overwrites_source and new_file_consequence:
            raise InputError(
                f"the output path {output_path} is inside the data source {source}, and {new_file_consequence}. "
                "Choose a path outside it."
            )
    if overwrites_source:
        raise InputError(
            f"the output path {output_path} would overwrite data that is read from {source}. Choose another path."
        )


def validate_suffix(output_path: StrPath, *suffixes: str) -> Path:
    """Return `output_path` as a path with `~` expanded, or raise an InputError if it has none of `suffixes`."""
    if (path := Path(output_path).expanduser()).suffix.lower() not in suffixes:
        raise InputError(f"the output path {output_path} must be a {' or '.join(suffixes)} file")
    return path
