"""Inference of the item axis in MATLAB files, TIFF hyperstacks, recordings and transposed tables."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from samples import create_counts, create_waves
from scipy import sparse
from scipy.io import savemat

from vae import load_data
from vae.data.options import DataOptions
from vae.data.request import ReadRequest
from vae.data.schema import DataSchema
from vae.errors import InputError

RNG = np.random.default_rng(0)
SPECTRA = RNG.normal(size=(30, 14))
FACES = RNG.integers(0, 256, (30, 8, 6), np.uint8)
LABELS = np.arange(30) % 3
STACK = RNG.integers(0, 256, (12, 5, 2, 10, 11), np.uint8)  # (T, Z, C, H, W)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same_items(data, expected, **options):
    assert data.fingerprint == load_data(expected, **options).fingerprint


@pytest.mark.parametrize(
    ("variables", "first_axis_items", "last_axis_items"),
    [
        ({"spectra": SPECTRA, "wavelength": np.arange(14.0)}, SPECTRA, SPECTRA.T),
        ({"faces": FACES[:12].repeat(2, 2)[..., :11]}, FACES[:12].repeat(2, 2)[..., :11], None),
        ({"faces": np.moveaxis(FACES, 0, -1)}, None, FACES),
    ],
)
def test_ambiguous_matlab_array_requires_shape(variables, first_axis_items, last_axis_items):
    savemat("a.mat", variables)
    with pytest.raises(InputError, match=r"first axis or the last\. Set data\.shape=\[.*, or data\.shape=\["):
        load_data("a.mat")
    for expected in (first_axis_items, last_axis_items):
        if expected is not None:
            assert_same_items(load_data("a.mat", shape=expected.shape[1:]), expected)


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"X": SPECTRA.T, "y": LABELS, "wavelength": np.arange(14.0)}, {}),
        ({"X": SPECTRA.T, "targets": np.eye(3)[LABELS].T}, {}),
        ({"X": sparse.csc_array(SPECTRA.T), "gnd": LABELS}, {"labels": "gnd"}),
    ],
)
def test_matlab_item_axis_is_inferred_from_labels(variables, options):
    savemat("a.mat", variables)
    np.savez("a.npz", x=SPECTRA, y=LABELS)
    assert load_data("a.mat", **options).content_digest == load_data("a.npz").content_digest


def test_matlab_7_3_item_axis_is_inferred_from_splits():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["x_train"], file["x_test"] = FACES[:20].transpose(0, 2, 1), FACES[20:].transpose(0, 2, 1)
    with Path("a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_same_items(data := load_data("a.mat"), FACES[:20])
    assert len(data.test) == 10


def write_tiff(name, stack, description):
    first_page, *other_pages = map(Image.fromarray, stack.reshape(-1, *stack.shape[-2:]))
    first_page.save(name, save_all=True, append_images=other_pages, description=description)
    return name


@pytest.mark.parametrize(
    ("pages", "description"),
    [
        (STACK[:, 0], "ImageJ=1.54f\nimages=24\nchannels=2\nframes=12\nhyperstack=true\n"),
        (STACK[:, 0].swapaxes(0, 1), '<OME><Pixels DimensionOrder="XYZCT" SizeC="2" SizeT="1" SizeZ="12"/></OME>'),
        (STACK[:, 0], json.dumps({"shape": [12, 2, 10, 11]})),
    ],
    ids=["ImageJ", "OME", "tifffile"],
)
def test_hyperstack_channels_form_one_item(pages, description):
    assert_same_items(load_data(write_tiff("a.tif", pages, description)), STACK[:, 0])
    assert_same_items(load_data("a.tif", layout="nhw"), pages.reshape(-1, 10, 11))


def test_hyperstack_with_slices_and_frames_requires_kind():
    write_tiff("a.tif", STACK, "ImageJ=1.54f\nchannels=2\nslices=5\nframes=12\n")
    with pytest.raises(InputError, match=r"data\.kind=volume .* data\.kind=image"):
        load_data("a.tif")
    assert_same_items(load_data("a.tif", kind="volume"), STACK.swapaxes(1, 2))
    assert_same_items(load_data("a.tif", kind="image"), STACK.reshape(60, 2, 10, 11))
    with pytest.raises(InputError, match="12 frames, but has 110 pages"):
        load_data(write_tiff("cut.tif", STACK[1:], "ImageJ=1.54f\nchannels=2\nslices=5\nframes=12\n"))


def test_directory_loads_one_volume_per_hyperstack():
    Path("scans").mkdir()
    for index, volume in enumerate(STACK):
        write_tiff(f"scans/{index:02}.tif", volume, "ImageJ=1.54f\nchannels=2\nslices=5\n")
    assert_same_items(load_data("scans", kind="volume"), STACK.swapaxes(1, 2))
    assert_same_items(
        load_data("scans", kind="volume", shape=[10, 10, 11]), STACK.reshape(12, 10, 10, 11), kind="volume"
    )


@pytest.mark.parametrize("channel_count", [1, 3, 16])
def test_single_recording_is_rejected_as_signals_unless_shape_is_set(channel_count):
    recording = RNG.normal(size=(300, channel_count)).cumsum(0)
    with pytest.raises(InputError, match=rf"one recording of 300 time steps.*data\.shape=\[{channel_count}\]"):
        load_data(recording, kind="signal")
    assert load_data(recording, kind="signal", shape=[channel_count]).shape == (1, channel_count)
    assert load_data(create_waves(1, 16, count=300)[:, 0], kind="signal").shape == (1, 16)


def read_transposed_table(frame, training_dataset=None, **options):
    from vae.data.loading.transposed_tables import read_transposed_or_reject_ambiguous

    request = ReadRequest(DataOptions(**options), Path())
    if training_dataset:
        schema = DataSchema(
            training_dataset.modality,
            (training_dataset.transform.features,),
            training_dataset.transform,
            training_dataset.preprocessing,
        )
        request = ReadRequest.for_schema(schema, request.options, Path())
    return read_transposed_or_reject_ambiguous(
        "a.csv", {name: pa.array(cells.astype(str)) for name, cells in frame.items()}, request
    )


def create_gene_table(header, row_name, column_name, item_count):
    matrix = create_counts(item_count)[0]
    names = [row_name.format(gene) for gene in range(60)]
    frame = pd.DataFrame(matrix.T, pd.Index(names, name=header), list(map(column_name.format, range(item_count))))
    return frame.reset_index(), matrix


@pytest.mark.parametrize(
    ("header", "row_name", "item_count"), [("gene", "Abc{}", 12), ("id", "ENSG{:011}", 12), ("column 1", "Abc{}", 200)]
)
def test_table_with_gene_rows_requires_shape(header, row_name, item_count):
    frame, matrix = create_gene_table(header, row_name, "S{}", item_count)
    with pytest.raises(InputError, match=rf"data\.shape=\[60\] if each column .* data\.shape=\[{item_count}\]"):
        read_transposed_table(frame)
    assert (
        read_transposed_table(frame, shape=[item_count]) is None and read_transposed_table(frame, kind="table") is None
    )
    dataset = read_transposed_table(frame, shape=[60])
    assert (dataset.modality.name, dataset.preprocessing.features) == ("counts", tuple(frame[header]))
    np.testing.assert_array_equal(dataset.splits["train"].read(range(item_count)), matrix)
    inference_dataset = read_transposed_table(frame[::-1], training_dataset=dataset)
    np.testing.assert_array_equal(inference_dataset.splits["train"].read(range(item_count)), matrix)


@pytest.mark.parametrize(
    ("header", "row_name", "column_name"),
    [("barcode", "A{}", "G{}"), ("column 1", "ACGTACGTACGTACGT-{}", "G{}"), ("column 1", "A{}", "ENSG{:011}")],
)
def test_table_with_cell_rows_is_not_transposed(header, row_name, column_name):
    assert read_transposed_table(create_gene_table(header, row_name, column_name, 200)[0]) is None


def test_csv_file_with_gene_rows_requires_shape():
    frame, matrix = create_gene_table("gene", "Abc{}", "S{}", 200)
    frame.to_csv("umi.csv", index=False)
    with pytest.raises(InputError, match=r"data\.shape=\[60\] if each column"):
        load_data("umi.csv")
    assert_same_items(load_data("umi.csv", shape=[60]), matrix)


def test_repeated_gene_names_get_unique_suffixes():
    frame, _ = create_gene_table("gene", "Abc{}", "S{}", 12)
    frame.loc[:3, "gene"] = ["A", "A", "A-1", "A"]
    assert read_transposed_table(frame, shape=[60]).preprocessing.features[:4] == ("A", "A-2", "A-1", "A-3")
