"""Reads a `.zip` file as the one data file that it contains, or otherwise as a directory."""

import lzma
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import override

from vae.data.request import ReadRequest
from vae.data.size_limits import validate_disk_size
from vae.data.sources.base import ExtractedArchive, Source, SourceContent
from vae.data.sources.directory import DirectorySource, is_image_file
from vae.data.sources.file_formats import find_unsupported_format, is_documentation_txt_file, is_multi_item_file
from vae.data.sources.idx import IdxFile
from vae.errors import InputError
from vae.support.formatting import format_bytes, format_names

_MAX_COMPRESSION_RATIO, _MAX_BYTES_AT_ANY_RATIO = 100, 500_000_000
_MAX_COMPANION_FILES = 9  # more files could be the items themselves, with a table of annotations


@dataclass(frozen=True)
class ZipArchive(Source):
    """A `.zip` file. `create_source` selects the source for the extracted path."""

    path: Path
    create_source: Callable[[Path], Source]

    @override
    def list_files(self) -> list[Path]:
        return [self.path]

    @override
    def read(self, request: ReadRequest) -> SourceContent:
        directory = request.scratch_directory / ".unpacked"
        stored_names = self._extract_files(directory)
        files = DirectorySource(directory).list_files()
        data_file = _find_data_file(files, request)
        extracted_archive = ExtractedArchive(self.path, directory)
        with extracted_archive.translate_errors():
            source = self.create_source(data_file or directory)
            if isinstance(source, DirectorySource) and request.options.splits == "none":
                # The order decides which items are held out, so it follows the names as they are stored.
                source = replace(source, sort_key=lambda file: stored_names.get(file, "").split("/"))
            content = source.read(request)
        notes = list(content.trailing_notes)
        if data_file and len(files) > 1:
            unused_names = (file.name for file in files if file != data_file)
            notes.append(f"read {data_file.name}; not used: {format_names(unused_names)}")
        return replace(content, trailing_notes=notes, extracted_archive=extracted_archive)

    def _extract_files(self, directory: Path) -> dict[Path, str]:
        """Extract the archive into `directory`, and return the member name of each extracted path."""
        stored_names = {}
        try:
            with zipfile.ZipFile(self.path) as archive:
                self._validate_extracted_size(sum(member.file_size for member in archive.infolist()), directory.parent)
                directory.mkdir()
                for member in archive.infolist():
                    stored_name = member.filename
                    member.filename = stored_name.replace("\\", "/")  # Windows PowerShell 5.1 writes backslashes
                    stored_names[Path(archive.extract(member, directory))] = stored_name
        # zipfile raises RuntimeError for an encrypted member or an unknown compression method.
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot extract {self.path}: {error}") from None
        return stored_names

    def _validate_extracted_size(self, byte_count: int, scratch_directory: Path) -> None:
        limit = max(_MAX_BYTES_AT_ANY_RATIO, _MAX_COMPRESSION_RATIO * self.path.stat().st_size)
        if byte_count > limit:
            raise InputError(
                f"{self.path} extracts to {format_bytes(byte_count)}, and the limit is {format_bytes(limit)}: "
                f"the larger of {format_bytes(_MAX_BYTES_AT_ANY_RATIO)} and {_MAX_COMPRESSION_RATIO} times its size. "
                "Extract it, and set data.source to the result"
            )
        validate_disk_size(f"extracting {self.path}", byte_count, scratch_directory)


def _find_data_file(files: list[Path], request: ReadRequest) -> Path | None:
    """Return the file that holds all the items, or None if the archive is to be read as a directory."""
    if len(files) == 1:
        return None if files[0].suffix.lower() == ".zip" else files[0]
    files = [file for file in files if not is_documentation_txt_file(file)]
    data_files = list(filter(is_multi_item_file, files))
    if len(data_files) != 1 or len(files) - 1 > _MAX_COMPANION_FILES:
        return None
    companions = [file for file in files if file != data_files[0]]
    # An inference input may have any number of images, so even one image is data.
    is_image_model = request.schema and request.schema.transform.is_normalized
    has_other_data = any(
        find_unsupported_format(file) or IdxFile.find_at_path(file) or (is_image_model and is_image_file(file))
        for file in companions
    )
    return None if has_other_data else data_files[0]
