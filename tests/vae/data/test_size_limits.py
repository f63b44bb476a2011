"""Small files that declare more values than any machine can hold, and labels of very different lengths."""

import gzip
import resource
import struct
import tracemalloc
import zipfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from PIL import Image
from scipy import sparse
from scipy.io import savemat

from vae import load_data
from vae.errors import InputError

HUGE_SHAPE = (10**9, 1000, 1000)
IMAGES = np.random.default_rng(0).integers(0, 256, (30, 6, 6), np.uint8)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hdf5(name):
    with h5py.File(name, "a") as file:
        file.create_dataset("X", HUGE_SHAPE, "u1", chunks=(1, 100, 100))


def write_npy_header(file):
    np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": HUGE_SHAPE})


def write_npz(name, extra_arrays=()):
    with zipfile.ZipFile(name, "w") as archive:
        with archive.open("data.npy", "w") as file:
            write_npy_header(file)
        for key, values in dict(extra_arrays).items():
            with archive.open(f"{key}.npy", "w") as file:
                np.save(file, values)
        archive.getinfo("data.npy").file_size = 10**15


def write_mat(name):
    savemat(name, {"X": np.zeros((17, 19))})
    Path(name).write_bytes(
        Path(name).read_bytes().replace(struct.pack("<2i", 17, 19), struct.pack("<2i", 10**9, 10**6))
    )


def write_sparse(name, shape):
    sparse.save_npz(name, sparse.coo_array(([1], ([0], [0])), shape))


WRITERS = {
    "a.h5": write_hdf5,
    "a.h5ad": write_hdf5,
    "a.npz": write_npz,
    "sparse.npz": lambda name: write_npz(name, {"format": "csr", "shape": [3, 3]}),
    "tall.npz": lambda name: write_sparse(name, (10**14, 60)),
    "wide.npz": lambda name: write_sparse(name, (20, 10**14)),
    "a.mat": write_mat,
    "expanded.pt": lambda name: torch.save(torch.zeros(1, dtype=torch.float16).expand(HUGE_SHAPE), name),
    "sparse.pt": lambda name: torch.save(torch.empty(HUGE_SHAPE, layout=torch.sparse_coo), name),
    "a-idx3-ubyte.gz": lambda name: Path(name).write_bytes(gzip.compress(struct.pack(">4i", 0x803, *HUGE_SHAPE))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_declared_size_is_validated_before_allocation(name):
    WRITERS[name](name)
    with pytest.raises(InputError, match=rf"{name}.* needs [\d,.]+ GB, and the limit is .*: half of the"):
        load_data(name)


def test_tiff_pages_are_validated_against_the_address_space_limit():
    page = Image.fromarray(np.zeros((17, 19), np.float32))
    page.save("a.tif", save_all=True, append_images=[page] * 3)
    content = Path("a.tif").read_bytes()
    for tag, side in ((256, 19), (257, 17)):  # the width and the height
        content = content.replace(struct.pack("<HHII", tag, 4, 1, side), struct.pack("<HHII", tag, 4, 1, 9000))
    Path("a.tif").write_bytes(content)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, hard_limit))
    try:
        with pytest.raises(InputError, match=r"a\.tif needs 1\.3 GB, and the limit is"):
            load_data("a.tif")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))


def test_unused_hdf5_dataset_is_not_read():
    write_hdf5("a.h5")
    with h5py.File("a.h5", "a") as file:
        file["images"] = IMAGES
    assert load_data("a.h5", key="images").fingerprint == load_data(IMAGES).fingerprint


def test_labels_file_with_huge_declared_shape_is_rejected():
    with Path("labels.npy").open("wb") as file:
        write_npy_header(file)
    with pytest.raises(InputError, match=r"labels\.npy is corrupt"):
        load_data(IMAGES, labels="labels.npy")


@pytest.mark.parametrize("source", ["a.npy", "a.h5", "a.h5ad"])
def test_long_label_does_not_widen_every_row(source):
    items = np.random.default_rng(0).poisson(3, (500, 8))
    labels = ["cat", "dog"] * 249 + ["x" * 50_000] * 2  # 100 MB at a fixed width
    np.save("a.npy", items)
    pd.DataFrame({"label": labels}).to_csv("labels.csv", index=False)
    with h5py.File("a.h5", "w") as file:
        file["x"], file["label"] = items, labels
    anndata.AnnData(items, pd.DataFrame({"label": labels}).rename(index=str)).write_h5ad("a.h5ad")
    tracemalloc.start()
    try:
        data = load_data(source, labels="labels.csv" if source == "a.npy" else "label")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert data.classes == sorted(set(labels)) and peak_bytes < 50_000_000
