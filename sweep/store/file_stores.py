"""File stores for checkpoints and preview images: a local directory or an S3 prefix."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, override

from sweep.store.disk_usage import iter_files
from vae.errors import WriteError
from vae.support.files import remove_empty_directories, temporary_path
from vae.support.s3 import download_s3_file, open_s3_filesystem


class FileStore(Protocol):
    """The file operations that a worker needs. Each `name` and `directory` is a path relative to the store's root."""

    def get_location(self, name: str) -> str:
        """Return the absolute path or the URI of the file `name`."""

    def list_files(self, directory: str) -> list[str]:
        """Return the names of the files in `directory`, or an empty list if it does not exist."""

    def open_for_read(self, name: str) -> AbstractContextManager[Path]:
        """Yield the path of a local file with the contents of `name`, or raise `FileNotFoundError`."""

    def open_for_write(self, name: str) -> AbstractContextManager[Path]:
        """Yield a local path for the caller to write atomically. It is stored as `name` once the block succeeds."""

    def delete(self, name: str) -> None:
        """Delete the file `name` if it exists."""


class DriverFileStore(FileStore, Protocol):
    """A file store with the operations on the whole store, which only the driver needs."""

    def get_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of every file in the store, by name."""

    def remove_if_empty(self) -> None:
        """Remove the store's directories unless they contain files."""


@dataclass(frozen=True)
class LocalFileStore(DriverFileStore):
    """A file store in the directory `root` of a local or mounted file system."""

    root: Path

    @override
    def get_location(self, name: str) -> str:
        return str(self.root / name)

    @override
    def list_files(self, directory: str) -> list[str]:
        return [path.name for path in (self.root / directory).glob("*")]

    @override
    @contextmanager
    def open_for_read(self, name: str) -> Iterator[Path]:
        yield (self.root / name).resolve(strict=True)

    @override
    @contextmanager
    def open_for_write(self, name: str) -> Iterator[Path]:
        yield self.root / name

    @override
    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    @override
    def get_file_sizes(self) -> dict[str, int]:
        return {path.relative_to(self.root).as_posix(): file_stat.st_size for path, file_stat in iter_files(self.root)}

    @override
    def remove_if_empty(self) -> None:
        remove_empty_directories(self.root)


class RemoteFileStore(FileStore, ABC):
    """The base class of file stores that are read and written through temporary local copies."""

    @abstractmethod
    def download(self, name: str, destination: Path) -> None:
        """Copy the file `name` to the local path `destination`."""

    @abstractmethod
    def upload(self, name: str, content: bytes) -> None:
        """Store `content` as the file `name`."""

    @override
    @contextmanager
    def open_for_read(self, name: str) -> Iterator[Path]:
        with temporary_path(name) as local_path:
            self.download(name, local_path)
            yield local_path

    @override
    @contextmanager
    def open_for_write(self, name: str) -> Iterator[Path]:
        with temporary_path(name) as local_path:
            yield local_path
            self.upload(name, local_path.read_bytes())


@dataclass(frozen=True)
class S3FileStore(RemoteFileStore, DriverFileStore):
    """A file store under the S3 prefix `uri`."""

    uri: str

    @override
    def get_location(self, name: str) -> str:
        return f"{self.uri}/{name}"

    @override
    def list_files(self, directory: str) -> list[str]:
        from pyarrow.fs import FileSelector

        filesystem, path = open_s3_filesystem(self.get_location(directory))
        return [entry.base_name for entry in filesystem.get_file_info(FileSelector(path, allow_not_found=True))]

    @override
    def download(self, name: str, destination: Path) -> None:
        download_s3_file(self.get_location(name), destination)

    @override
    def upload(self, name: str, content: bytes) -> None:
        try:
            filesystem, path = open_s3_filesystem(self.get_location(name))
            with filesystem.open_output_stream(path, compression=None) as stream:
                stream.write(content)
        except OSError as error:
            raise WriteError(f"cannot write {self.get_location(name)}: {error}") from error

    @override
    def delete(self, name: str) -> None:
        filesystem, path = open_s3_filesystem(self.get_location(name))
        with suppress(FileNotFoundError):
            filesystem.delete_file(path)

    @override
    def get_file_sizes(self) -> dict[str, int]:
        from pyarrow.fs import FileSelector

        filesystem, path = open_s3_filesystem(self.uri)
        entries = filesystem.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
        return {entry.path.removeprefix(f"{path}/"): entry.size for entry in entries if entry.is_file}

    @override
    def remove_if_empty(self) -> None:
        filesystem, path = open_s3_filesystem(self.uri)
        if not self.get_file_sizes():  # `delete_dir` is recursive
            with suppress(FileNotFoundError):
                filesystem.delete_dir(path)
