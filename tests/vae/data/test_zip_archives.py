"""Zip archives, and the errors for unsupported formats."""

import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vae import load_data
from vae.data.options import DataOptions
from vae.data.sources.registry import find_source
from vae.data.sources.table_file import TableFile
from vae.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 6, 6), np.uint8)
TABLE = "a,b\n" + "".join(f"{row / 7:.3f},{row * row / 3:.2f}\n" for row in range(40))


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_zip(name, members):
    with zipfile.ZipFile(name, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def encode_png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_zip_backslashes_are_directory_separators():
    directories = ["train/cat", "train/cat2", "test/cat", "test/cat2"]
    members = {f"pets/{directories[row % 4]}/{row}.png": encode_png(image) for row, image in enumerate(IMAGES)}
    windows_members = {name.replace("/", "\\"): content for name, content in members.items()}
    data = load_data(write_zip("windows.zip", {"pets\\train\\": b""} | windows_members))
    assert (len(data.test), data.classes) == (20, ["cat", "cat2"])
    assert data.content_digest == load_data(write_zip("posix.zip", members)).content_digest

    stored_order = sorted(range(len(IMAGES)), key=list(windows_members).__getitem__)
    assert load_data("windows.zip", splits="none").fingerprint == load_data(IMAGES[stored_order]).fingerprint


@pytest.mark.parametrize(
    "companions", [["README.md"], ["readme.txt", "LICENSE"], ["set/rows.names", "set/plot.png", "datapackage.json"]]
)
def test_zip_documentation_files_are_skipped(companions):
    Path("rows.csv").write_text(TABLE)
    data = load_data(write_zip("a.zip", {"set/rows.csv": TABLE} | dict.fromkeys(companions, "About this table")))
    assert data.fingerprint == load_data("rows.csv").fingerprint
    assert any(note.startswith("read rows.csv; not used: ") for note in data.notes)


@pytest.mark.parametrize(
    ("companions", "message"),
    [
        (["other.csv"], r"a\.zip contains other\.csv, rows\.csv; set data\.source"),
        (["scan.nii.gz"], r"scan\.nii\.gz in .*a\.zip has an unsupported format: NIfTI"),
    ],
)
def test_zip_with_table_and_other_data_is_rejected(companions, message):
    with pytest.raises(InputError, match=message):
        load_data(write_zip("a.zip", dict.fromkeys(["rows.csv", *companions], TABLE)))


def test_zip_over_size_limit_is_rejected():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("rows.csv", TABLE)
        archive.getinfo("rows.csv").file_size = 900_000_000
    with pytest.raises(InputError, match=r"extracts to 900\.0 MB, and the limit is 500\.0 MB"):
        load_data("a.zip")


@pytest.mark.parametrize(
    ("source", "file", "format_name"),
    [
        ("a.nii.gz", "a.nii.gz", "NIfTI"),
        ("scans", "scans/0.nii.gz", "NIfTI"),
        ("sounds", "sounds/dog/0.WAV", "WAV"),
        ("a.zarr", "a.zarr/0.0", "Zarr"),
        ("a.xyz", "a.xyz", r"\.xyz"),
        ("a.npy.gz", "a.npy.gz", r"\.npy\.gz"),
    ],
)
def test_unsupported_format_error_lists_supported_formats(source, file, format_name):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_bytes(gzip.compress(b"content"))
    with pytest.raises(InputError, match=rf"unsupported format: {format_name}.*\.xlsx, \.jsonl.*\.npy.*PNG"):
        load_data(source)


@pytest.mark.parametrize("name", ["a.xlsx", "a.jsonl"])
def test_find_source_returns_table_file_for_xlsx_and_jsonl(name):
    Path(name).touch()
    assert isinstance(find_source(DataOptions(source=name)), TableFile)
