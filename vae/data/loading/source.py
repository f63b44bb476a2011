"""Reads a source's content with the reader of its modality."""

from contextlib import nullcontext
from dataclasses import replace

from vae.data.image.pillow_reader import read_pillow_images
from vae.data.loading.arrays import read_arrays
from vae.data.raw import RawDataset
from vae.data.request import ReadRequest
from vae.data.sources.base import ExtractedArchive, ImageSplits, Source, SourceContent
from vae.data.sources.raw_table import RawTable


def read_source(source: Source, request: ReadRequest) -> RawDataset:
    """Open a source, and read its content.

    Args:
        source: A result of `find_source`.
        request: How to read it.

    Returns:
        The splits, with their modality, transform and preprocessing.

    Raises:
        InputError: If the source cannot be read, or is ambiguous.
    """
    return read_content(source.read(request))


def read_content(content: SourceContent) -> RawDataset:
    """Read `content` as `read_source` does, from a source that is already open."""
    extracted_archive = content.extracted_archive
    with extracted_archive.translate_errors() if extracted_archive else nullcontext():
        dataset = _read_values(content)
    notes = [*content.leading_notes, *dataset.notes, *content.trailing_notes]
    texts = [note if isinstance(note, str) else note(dataset.modality) for note in notes]
    dataset = replace(dataset, notes=texts, is_shuffled=content.is_shuffled)
    if content.key is not None:
        dataset = dataset.with_key(content.key)
    return _translate_paths(dataset, extracted_archive) if extracted_archive else dataset


def _read_values(content: SourceContent) -> RawDataset:
    values, request = content.values, content.request
    if isinstance(values, RawTable):
        from vae.data.loading.tables import read_raw_table  # it imports pandas, which takes half a second

        return read_raw_table(values, request)
    if isinstance(values, ImageSplits):
        return read_pillow_images(values.splits, request, values.is_thread_safe)
    return read_arrays(values, request)


def _translate_paths(dataset: RawDataset, extracted_archive: ExtractedArchive) -> RawDataset:
    splits = {
        split: replace(raw_split, item_names=[*map(extracted_archive.translate_name, raw_split.item_names)])
        for split, raw_split in dataset.splits.items()
    }
    return replace(dataset, splits=splits, notes=[*map(extracted_archive.translate_text, dataset.notes)])
