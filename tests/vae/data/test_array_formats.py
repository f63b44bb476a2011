"""Every array format loads the same items as an .npy file, and an array's shape determines its modality."""

import io
import os
import shutil
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from PIL import Image
from samples import create_counts, create_waves
from scipy import sparse

from vae import load_data
from vae.data.sparse import SparseRows
from vae.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 6, 6), np.uint8)
LABELS = np.arange(30) % 3


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hdf5(name):
    with h5py.File(name, "w") as file:
        file["set/images"], file["set/labels"] = IMAGES, LABELS


def write_hugging_face_parquet(name):
    def encode_png(image):
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        return {"bytes": file.getvalue(), "path": None}

    pd.DataFrame({"image": list(map(encode_png, IMAGES)), "label": LABELS}).to_parquet(name)


def write_tiff_stack(name):
    first_page, *other_pages = map(Image.fromarray, IMAGES)
    first_page.save(name, save_all=True, append_images=other_pages)


def write_npy_directory(name):
    Path(name).mkdir()
    for index, image in enumerate(IMAGES):
        np.save(f"{name}/{index:02}", image)


def write_zip(name):
    write_npy_directory("inside")
    shutil.make_archive(Path(name).stem, "zip", ".", "inside")


WRITERS = {
    "a.h5": (write_hdf5, True),
    "a.mat": (lambda name: scipy.io.savemat(name, {"X": IMAGES.transpose(1, 2, 0), "y": LABELS}), True),
    "a.pt": (lambda name: torch.save((torch.tensor(IMAGES), torch.tensor(LABELS)), name), True),
    "a.parquet": (write_hugging_face_parquet, True),
    "a.tif": (write_tiff_stack, False),
    "directory": (write_npy_directory, False),
    "a.zip": (write_zip, False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_loads_same_images_and_reports_truncated_file(name):
    write, has_labels = WRITERS[name]
    write(name)
    data = load_data(name)
    assert data.fingerprint == load_data(IMAGES).fingerprint and data.classes == ["0", "1", "2"] * has_labels
    file = Path(name) if Path(name).is_file() else Path(name, "07.npy")
    file.write_bytes(file.read_bytes()[:140])
    with pytest.raises(InputError, match=file.name):
        load_data(name)


def test_flat_pixel_rows_load_as_vectors_unless_shape_is_set():
    large_images = np.tile(IMAGES, (1, 3, 3))
    pd.DataFrame(large_images.reshape(30, -1)).add_prefix("pixel").assign(label=LABELS).to_csv(
        "pixels.csv", index=False
    )
    vectors, images = (load_data("pixels.csv", labels="label", shape=shape) for shape in (None, [18, 18]))
    assert (vectors.kind.name, vectors.shape, len(vectors.classes)) == ("vector", (324,), 3)
    assert images.fingerprint == load_data(large_images).fingerprint
    with pytest.raises(InputError, match=r"has 325; .*set data\.labels"):
        load_data("pixels.csv", shape=[18, 18])


def test_pt_file_does_not_run_code_and_missing_h5py_error_names_extra(monkeypatch):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save(Payload(), "a.pt")
    with pytest.raises(InputError, match="could run code"):
        load_data("a.pt")
    assert not Path("ran").exists()
    write_hdf5("a.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"vae-sweep\[hdf5\]"):
        load_data("a.h5")


@pytest.mark.parametrize(
    ("array", "options", "expected"),
    [
        (create_waves(9), {}, ("vector", (9,))),
        (create_waves(9), {"kind": "signal"}, ("signal", (1, 9))),
        (create_waves(3, 40).swapaxes(1, 2), {"kind": "signal"}, ("signal", (3, 40))),
        (create_waves(8, 9), {}, ("image", (1, 8, 9))),
        (create_waves(5, 12, 12), {}, ("image", (5, 12, 12))),
        (create_waves(4, 9, 9).astype(np.uint16), {"channels": 4}, ("image", (4, 9, 9))),
        (create_waves(7, 8, 9), {"kind": "volume"}, ("volume", (1, 7, 8, 9))),
        (create_waves(2, 7, 8, 9), {}, ("volume", (2, 7, 8, 9))),
        (create_counts()[0], {}, ("counts", (60,))),
        (create_waves(3, 40), {}, "set data.kind to signal or image"),
        (create_waves(7, 8, 9), {}, "for volumes, set data.kind=volume"),
        (create_waves(9, 10), {"kind": "signal"}, "data.layout to ntc or nct"),
        (create_waves(60), {"kind": "counts"}, "fractional or negative"),
        (create_waves(9) + 1e12, {}, "float32 cannot represent"),
        (create_waves(9), {"batch": "donor"}, "=donor.* no array or column|only to counts|non-negative integers"),
    ],
)
def test_load_data_infers_modality_and_keeps_units_or_rejects_array(array, options, expected):
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            load_data(array, **options)
    else:
        data = load_data(array, **options)
        assert (data.kind.name, data.shape) == expected
        assert np.mean(np.asarray(data.train)) == pytest.approx(array.mean(), rel=0.05)


def test_h5ad_file_loads_raw_counts_as_sparse_rows():
    matrix, types, batches = create_counts()
    obs = pd.DataFrame({"type": types, "donor": np.array(["a", "b"])[batches]}).rename(index=str)
    adata = anndata.AnnData(np.log1p(matrix), obs, layers={"counts": sparse.csr_matrix(matrix)})
    adata.write_h5ad("cells.h5ad")
    data = load_data("cells.h5ad", labels="type", batch="donor")
    assert isinstance(data.train, SparseRows) and data.units.batches == ("a", "b") and data.classes == ["0", "1"]
    without_batches = load_data(sparse.csr_array(matrix))
    np.testing.assert_array_equal(np.asarray(data.train)[:, :-1], np.asarray(without_batches.train))
    assert load_data("cells.h5ad", kind="vector").kind.name == "vector"
