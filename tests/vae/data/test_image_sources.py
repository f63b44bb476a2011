"""Images in many layouts and formats: each source loads like the reference array, or is rejected with the cause."""

import gzip
import os
import random
import struct

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from scipy.io import savemat

from vae import load_data
from vae.errors import InputError

IMAGE_COUNT = 12
GRAY = np.random.default_rng(0).integers(256, size=(IMAGE_COUNT, 6, 10), dtype=np.uint8)
OTHER_GRAY = np.random.default_rng(2).integers(256, size=(5, 6, 10), dtype=np.uint8)
COLOR = np.random.default_rng(1).integers(256, size=(IMAGE_COUNT, 6, 10, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_via_npy(array, **options):
    np.save("images.npy", array)
    return load_data("images.npy", **options)


def write_images(images, name="{:02}.png", **save_options):
    for index, image in enumerate(images):
        os.makedirs(os.path.dirname(path := f"photos/{name.format(index, index % 2)}"), exist_ok=True)  # noqa: PTH103, PTH120
        (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **save_options)
    return "photos"


def create_rotated_image(image):
    rotated, exif = Image.fromarray(np.rot90(image)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return rotated, exif


@pytest.mark.parametrize(
    "array",
    [
        GRAY[..., None],
        GRAY[:, None],
        GRAY.astype(np.int64),
        GRAY.astype(">u2"),
        GRAY.astype(np.float64),
        GRAY.astype(np.float32) / 255,
        np.asfortranarray(GRAY),
    ],
    ids=lambda array: f"{array.dtype} {array.shape}",
)
def test_array_layout_and_scale_do_not_change_pixels(array):
    data = load_via_npy(array)
    assert {image.tobytes() for image in (*data.train, *data.validation)} == {image.tobytes() for image in GRAY}
    assert (data.shape, len(data.validation), data.folder) == ((1, 6, 10), 2, load_via_npy(GRAY).folder)


def test_color_binary_and_16_bit_arrays_keep_values():
    assert load_via_npy(COLOR).fingerprint == load_via_npy(COLOR.transpose(0, 3, 1, 2)).fingerprint
    opaque = np.concatenate([COLOR, np.full_like(COLOR[..., :1], 255)], axis=3)
    assert load_via_npy(opaque).fingerprint == load_via_npy(COLOR).fingerprint
    assert load_via_npy(GRAY > 99).fingerprint == load_via_npy((GRAY > 99).astype(np.uint8)).fingerprint
    assert (
        load_via_npy(GRAY > 99).is_binary
        and load_via_npy(GRAY > 99).train.max() == 255
        and not load_via_npy(GRAY).is_binary
    )
    expected_pixels = load_via_npy(GRAY).train / 255
    np.testing.assert_allclose(load_via_npy(GRAY.astype(np.uint16) * 257).train, expected_pixels, atol=1e-6)
    assert load_via_npy(GRAY / 127.5 - 1, range=(-1, 1)).fingerprint == load_via_npy(GRAY).fingerprint
    small = load_via_npy(COLOR, size=(3, 4), channels=1, validation_share=0.5)
    assert (small.train.shape, small.train.dtype) == ((6, 1, 3, 4), np.uint8)


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (np.where(np.arange(IMAGE_COUNT)[:, None, None] == 7, np.nan, GRAY), {}, "NaN or infinity, first in item 7"),
        (GRAY, {"range": (0, 100)}, "outside data.range"),
        (GRAY / 255, {"range": (0, 4095)}, "entirely black"),
        (GRAY[:, :, :6].T, {}, "images along its last axis"),
        (COLOR[:, :3], {}, "set data.layout"),
        (COLOR[0].repeat(2, 0), {}, "set data.layout"),
        (COLOR[..., :2], {"layout": "nhwc", "size": 4}, "has 2 channels"),
        (GRAY.reshape(IMAGE_COUNT, -1), {"kind": "image"}, "data.shape to reshape"),
        (GRAY[:9], {}, "9 training images"),
        (GRAY[:0], {}, "no axis may be empty"),
        (GRAY.astype(str), {}, "expected a numeric dtype"),
        (GRAY.astype(object), {}, "not a plain numeric array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_or_invalid_array_error_names_file_and_cause(array, options, message):
    with pytest.raises(InputError, match=r"images\.npy") as error:
        load_via_npy(array, **options)
    assert message in str(error.value)


def test_npz_loads_splits_and_labels_without_unpickling():
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    labels = np.arange(IMAGE_COUNT) % 2
    np.savez_compressed(
        "keras.npz", x_train=GRAY, y_train=labels, x_test=OTHER_GRAY[:3], y_test=labels[:3], meta=[Payload()]
    )
    data = load_data("keras.npz")
    assert (len(data.train), len(data.test), data.classes) == (10, 3, ["0", "1"])
    labels_by_image = {
        image.tobytes(): label for image, label in zip([*GRAY, *OTHER_GRAY[:3]], [*labels, *labels[:3]], strict=True)
    }
    for split in ("train", "validation", "test"):
        assert data.labels[split].tolist() == [labels_by_image[image.tobytes()] for image in getattr(data, split)]
    assert "not used: meta" in data.notes[0] and not os.access("ran", os.F_OK)

    np.savez("scaled.npz", x_train=GRAY / 255, Y_train=np.eye(2)[labels], x_test=OTHER_GRAY[:3], y_test=labels[:3])
    assert load_data("scaled.npz").folder == data.folder

    np.savez("two.npz", photos=COLOR, masks=GRAY)
    with pytest.raises(InputError, match=r"two\.npz contains photos .* set data.key"):
        load_data("two.npz")
    assert load_data("two.npz", key="masks").fingerprint == load_via_npy(GRAY).fingerprint


@pytest.mark.parametrize(("suffix", "opener"), [("", open), (".gz", gzip.open)])
def test_idx_file_loads_sibling_labels_and_test_split(suffix, opener):
    for name, array in [
        ("train-images-idx3", GRAY),
        ("train-labels-idx1", GRAY[:, 0, 0] % 2),
        ("t10k-images-idx3", OTHER_GRAY[:4]),
    ]:
        with opener(f"{name}-ubyte{suffix}", "wb") as file:
            file.write(struct.pack(f">{array.ndim + 1}i", 0x800 + array.ndim, *array.shape) + array.tobytes())
    data = load_data(f"train-images-idx3-ubyte{suffix}")
    assert (data.fingerprint, len(data.test)) == (load_via_npy(GRAY).fingerprint, 4) and load_data(
        "."
    ).folder == data.folder
    assert data.labels["train"].tolist() == (data.train[:, 0, 0, 0] % 2).tolist()


def test_directory_with_mixed_formats_modes_and_rotations_matches_array(tmp_path):
    root = tmp_path / "photos"
    (root / ".ipynb_checkpoints").mkdir(parents=True)
    for index, name in enumerate(["PNG", "bmp", "TIFF", "webp"]):
        Image.fromarray(GRAY[index]).save(root / f"0{index}.{name}", lossless=True)
    for index, mode in enumerate(["P", "RGB", "RGBA", "LA"], start=4):
        Image.fromarray(GRAY[index]).convert(mode).save(root / f"0{index}.png")
    Image.fromarray(GRAY[8].astype(np.uint16) * 257).save(root / "08.png")
    for index, name in enumerate(["png", "tif", "webp"], start=9):
        image, exif = create_rotated_image(GRAY[index])
        image.save(root / f"{index:02}.{name}", exif=exif, lossless=True)
    for stray in (".DS_Store", "._00.PNG", "Thumbs.db", "notes.txt", ".ipynb_checkpoints/00.png"):
        (root / stray).write_bytes(b"\0 not an image")
    data = load_data(root)
    assert data.fingerprint == load_via_npy(GRAY).fingerprint
    assert all(
        expected_note in " ".join(data.notes)
        for expected_note in ("1 excluded (not images): notes.txt", "1 with more than 8 bits", "2 with transparency")
    )


def test_resizing_applies_exif_orientation_and_keeps_aspect_ratio():
    top_red = np.zeros((300, 400, 3), np.uint8)
    top_red[:150, :, 0] = 255
    image, exif = create_rotated_image(top_red)
    write_images([image] * 8, "rotated-{}.JPG", exif=exif)
    data = load_data(
        write_images([top_red[50:250, :size] for size in (100, 300, 400)] + [top_red[..., 0] * 0], "{}.jpeg"),
        allow_overlap=True,
    )
    red = np.concatenate([data.train, data.validation])[:, 0]
    assert data.shape == (3, 48, 64) and "(data.size)" in data.notes[0]
    assert (red[:, :20].min(axis=(1, 2)) > 240).sum() == 11 and red[:, 28:].max() < 15
    assert load_data("photos", size=8, channels=1, allow_overlap=True).shape == (1, 8, 8)


def test_transparency_is_composited_and_16_bit_images_load_as_floats():
    alpha_only_images = [np.dstack([np.zeros_like(image)] * 3 + [image]) for image in GRAY]
    assert load_data(write_images(alpha_only_images)).fingerprint == load_via_npy(255 - GRAY).fingerprint
    with pytest.raises(InputError, match=r"read as blank.*data\.background"):
        load_data("photos", background="black")
    for dark in (GRAY // 128, GRAY.astype(np.uint16) * 16):
        with pytest.raises(InputError, match=r"nearly black.*data\.range"):
            load_data(write_images(dark))
    sixteen_bit_data = load_data("photos", range=(0, 4080))
    np.testing.assert_allclose(sixteen_bit_data.train, load_via_npy(GRAY).train / 255, atol=1e-6)
    assert load_data(write_images(GRAY // 128), range=(0, 1)).fingerprint == load_via_npy(GRAY > 127).fingerprint


def test_subdirectories_define_classes_and_splits():
    data = load_data(
        write_images(
            [image // 2 + 128 * (index % 2) for index, image in enumerate(GRAY.astype(np.uint8))], "kind {1}/{0}.png"
        )
    )
    assert data.classes == ["kind 0", "kind 1"]
    assert data.labels["train"].tolist() == (data.train[:, 0, 0, 0] // 128).tolist()
    for split, images in [("Train", GRAY), ("val", OTHER_GRAY[:3]), ("test_set", OTHER_GRAY[3:])]:
        write_images(images, f"split/{split}/{{1}}/{{0}}.png")
    data = load_data("photos/split")
    assert [len(data.labels[split]) for split in ("train", "validation", "test")] == [12, 3, 2]
    write_images(GRAY, "vehicles/bus/{}.png"), write_images(GRAY, "vehicles/train/{}.png")
    assert load_data("photos/vehicles").classes == ["bus", "train"]
    write_images(GRAY[:1], "split/more/{}.png")
    with pytest.raises(InputError, match=r"more/0\.png is in none of train, val and test"):
        load_data("photos/split")


@pytest.mark.parametrize("corrupt_content", [lambda content: content[:60], lambda content: b""])
def test_unreadable_image_is_reported_and_replacement_invalidates_cache(corrupt_content, tmp_path):
    before, file = load_data(write_images(GRAY)), tmp_path / "photos/03.png"
    timestamps = file.stat().st_atime_ns, file.stat().st_mtime_ns
    file.write_bytes(corrupt_content(file.read_bytes()))
    with pytest.raises(InputError, match=r"cannot read the image .*03\.png"):
        load_data("photos")
    Image.fromarray(255 - GRAY[3]).save(file)
    os.utime(file, ns=timestamps)
    assert load_data("photos").fingerprint != before.fingerprint


def test_unchanged_files_are_not_decoded_again(monkeypatch):
    first = load_data(write_images(GRAY))
    monkeypatch.delattr(Image, "open")
    assert (load_data("photos").folder, load_data("photos").notes) == (first.folder, first.notes)


DATASETS_MODULE = """
import random, numpy, torch
from PIL import Image
images = numpy.load("color.npy")
def create_tensors():
    return torch.utils.data.TensorDataset(torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.arange(12) % 3)
def create_pillow_images():
    return {"train": [{"image": Image.fromarray(image), "label": "ab"[n % 2]} for n, image in enumerate(images)]}
def create_noise():
    return [torch.rand(5, 5) * random.random() for _ in range(12)]
def create_ragged():
    return [torch.rand(5, 5 + n) for n in range(12)]
def raise_error():
    return 1 / 0
"""


def test_function_source_loads_datasets_and_reports_errors(tmp_path):
    np.save("color.npy", COLOR)
    (tmp_path / "mine.py").write_text(DATASETS_MODULE)
    tensors, pillow_images = load_data("mine:create_tensors"), load_data("mine.py:create_pillow_images")
    assert tensors.fingerprint == pillow_images.fingerprint == load_via_npy(COLOR).fingerprint
    assert (tensors.classes, pillow_images.classes) == (["0", "1", "2"], ["a", "b"])
    states = random.getstate(), torch.get_rng_state().tolist()
    assert load_data("mine:create_noise").fingerprint == load_data("mine:create_noise").fingerprint
    assert states == (random.getstate(), torch.get_rng_state().tolist())
    for name, message in [
        ("create_ragged", "item 1 of"),
        ("raise_error", r"ZeroDivisionError.*mine\.py:14"),
        ("none", "cannot import"),
    ]:
        with pytest.raises(InputError, match=message):
            load_data(f"mine:{name}")


def test_torchvision_dataset_loads_by_name(tmp_path, monkeypatch):
    """The files are in SVHN's format, and their checksums replace the published ones."""
    from torchvision.datasets import SVHN, utils

    monkeypatch.setenv("VAE_DATA_DIR", str(tmp_path))
    for split, images in (("train", COLOR), ("test", 255 - COLOR[:4])):
        file = tmp_path / f"{split}_32x32.mat"
        savemat(file, {"X": images.transpose(1, 2, 3, 0), "y": np.arange(len(images))[:, None] % 2 + 1})
        monkeypatch.setitem(SVHN.split_list, split, ["http://127.0.0.1:9/", file.name, utils.calculate_md5(file)])
    data = load_data("svhn")
    assert (data.fingerprint, len(data.test), data.classes) == (load_via_npy(COLOR).fingerprint, 4, ["1", "2"])
    with pytest.raises(InputError, match="requires more arguments than root and split"):
        load_data("UCF101")
