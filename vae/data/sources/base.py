"""The interface of a source, and the content that it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from PIL import Image, UnidentifiedImageError

from vae.data.modality import Modality
from vae.data.raw import RawArrays, SplitName
from vae.data.request import ReadRequest
from vae.data.sources.raw_table import RawTable
from vae.errors import InputError

Note = str | Callable[[Modality], str]  # a callable if the text depends on the modality, which is inferred later


@dataclass(frozen=True)
class RawImages:
    """One split's Pillow images, which are opened on demand.

    Attributes:
        names: The path or description of each image, for messages.
        open_image: Opens the image at an index.
        labels: The label of each image, if they have labels.
        read_errors: The error message of each unreadable image, by index. `apply_to_image` adds to it.
    """

    names: Sequence[object]

    open_image: Callable[[int], AbstractContextManager[Image.Image]]
    labels: Sequence[Any] | None = None
    read_errors: dict[int, str] = field(default_factory=dict)

    def apply_to_image[Result](self, function: Callable[[Image.Image], Result], index: int) -> Result | None:
        """Return `function` of the image at `index`. If it is unreadable, record the error and return None."""
        if index not in self.read_errors:
            try:
                with self.open_image(index) as image:
                    return function(image)
            except UnidentifiedImageError:
                self.read_errors[index] = "it is empty, corrupt or in an unknown format"
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                self.read_errors[index] = str(error)
        return None


@dataclass(frozen=True)
class ImageSplits:
    """The Pillow images of each split. `is_thread_safe` says whether several threads may open them at once."""

    splits: Mapping[SplitName, RawImages]
    is_thread_safe: bool


@dataclass(frozen=True)
class ExtractedArchive:
    """An archive that was extracted to a temporary `directory`. Messages show paths inside `archive_path`."""

    archive_path: Path
    directory: Path

    def translate_text(self, text: str) -> str:
        """Replace `directory` with `archive_path` in `text`."""
        return text.replace(str(self.directory), str(self.archive_path))

    def translate_name(self, name: object) -> object:
        """Replace `directory` with `archive_path` in an item's `name`, if that is a path."""
        return self.archive_path / name.relative_to(self.directory) if isinstance(name, Path) else name

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Apply `translate_text` to any `InputError` that the block raises."""
        try:
            yield
        except InputError as error:
            raise InputError(self.translate_text(str(error))) from None


@dataclass(frozen=True)
class SourceContent:
    """What a source holds, before it is interpreted as a modality.

    Attributes:
        values: An array for each split, Pillow images for each split, or a table.
        request: The request, with any options that the format itself determines.
        key: The array or layer that holds the items. It is stored, so that a trained model reads the same one.
        is_shuffled: Whether the items are in random order already.
        leading_notes: Notes that precede those of the modality's reader.
        trailing_notes: Notes that follow them.
        extracted_archive: Set if the files were extracted from an archive.
    """

    values: RawArrays | ImageSplits | RawTable
    request: ReadRequest
    _: KW_ONLY
    key: str | None = None
    is_shuffled: bool = False
    leading_notes: Sequence[Note] = ()
    trailing_notes: Sequence[Note] = ()
    extracted_archive: ExtractedArchive | None = None


class Source(Protocol):
    """A file, a directory or a built-in dataset."""

    def list_files(self) -> list[Path] | None:
        """Return the existing files that the items are read from, or None if they are unknown."""

    def read(self, request: ReadRequest) -> SourceContent:
        """Open the source.

        Args:
            request: How to read it.

        Returns:
            Its raw content.

        Raises:
            InputError: If it is corrupt, or an option is needed to select the items.
        """
