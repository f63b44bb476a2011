"""HDF5 links and virtual datasets, whose values are stored in other files."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from vae import load_data
from vae.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 6, 6), np.uint8)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    (tmp_path / "set").mkdir()  # so that relative names do not resolve from the current directory
    monkeypatch.chdir(tmp_path)


def write_hdf5(name, **nodes):
    with h5py.File(path := Path("set", name), "w") as file:
        for key, node in nodes.items():
            file[key] = node
    return path


def write_virtual_dataset(name, source_names, rows=...):
    layout = h5py.VirtualLayout((20 * len(source_names), 6, 6), np.uint8)
    for index, source_name in enumerate(source_names):
        layout[20 * index : 20 * index + 20] = h5py.VirtualSource(source_name, "x", (20, 6, 6))[rows]
    with h5py.File(path := Path("set", name), "w") as file:
        file.create_virtual_dataset("x", layout)
    return path


def test_modified_virtual_dataset_source_invalidates_cache():
    write_hdf5("0.h5", x=IMAGES[:20]), write_hdf5("1.h5", x=IMAGES[:20]), write_virtual_dataset("inner.h5", ["1.h5"])
    load_data(path := write_virtual_dataset("all.h5", ["0.h5", "inner.h5"]))
    write_hdf5("1.h5", x=IMAGES[20:])
    assert load_data(path).fingerprint == load_data(IMAGES).fingerprint


@pytest.mark.parametrize("rows", [..., slice(0, 20)], ids=["whole", "slice"])
@pytest.mark.parametrize("source", [None, {"other": IMAGES[20:]}, {"x": IMAGES[30:]}], ids=["file", "name", "rows"])
def test_missing_virtual_dataset_source_is_rejected(source, rows):
    write_hdf5("0.h5", x=IMAGES[:20]), write_hdf5("1.h5", x=IMAGES[20:])
    load_data(path := write_virtual_dataset("all.h5", ["0.h5", "1.h5"], rows))
    write_hdf5("1.h5", **source) if source else Path("set/1.h5").unlink()
    with pytest.raises(InputError, match=r"1\.h5, which is missing"):
        load_data(path)


@pytest.mark.parametrize("target", ["x", "/"], ids=["dataset", "group"])
def test_external_link_is_followed_and_broken_link_is_rejected(target):
    write_hdf5("part.h5", x=IMAGES[30:], back=h5py.ExternalLink("all.h5", "/"))
    path = write_hdf5("all.h5", x_train=IMAGES[:30], test=h5py.ExternalLink("part.h5", target))
    assert {image.tobytes() for image in load_data(path).test} == {image.tobytes() for image in IMAGES[30:]}
    Path("set/part.h5").unlink()
    with pytest.raises(InputError, match=r"test in .* is a link to .* in part\.h5"):
        load_data(path)
    assert load_data(path, key="x_train").fingerprint == load_data(IMAGES[:30]).fingerprint


def test_soft_link_is_valid_key_but_not_separate_array():
    path = write_hdf5("a.h5", alias=h5py.SoftLink("/images"), images=IMAGES)
    assert load_data(path).fingerprint == load_data(path, key="alias").fingerprint


def test_10x_genomics_format_is_rejected_with_conversion_hint():
    path = write_hdf5("a.h5", **{f"matrix/{name}": np.arange(5) for name in ("data", "indices", "indptr", "barcodes")})
    with pytest.raises(InputError, match=r"10x Genomics.*\.h5ad"):
        load_data(path)
