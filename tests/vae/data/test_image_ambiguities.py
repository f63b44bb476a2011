"""Ambiguous images: alpha channels, backgrounds, aspect ratios and corrupt files."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from vae import load_data
from vae.errors import InputError

GRAY_IMAGES = np.random.default_rng(0).integers(256, size=(24, 8, 8), dtype=np.uint8)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_images(images, name="photos/{}.png"):
    for index, image in enumerate(images):
        (file := Path(name.format(index))).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    return "photos"


def collect_image_bytes(data):
    return {image.tobytes() for image in (*data.train, *data.validation)}


def create_rgba_images(gray_level):
    return np.stack([np.full_like(GRAY_IMAGES, gray_level)] * 3 + [GRAY_IMAGES], axis=-1)


def test_fourth_channel_is_alpha_only_if_background_is_set():
    np.save("bands.npy", create_rgba_images(255))
    with pytest.raises(InputError, match=r"four channels.*data\.background"):
        load_data("bands.npy")
    assert collect_image_bytes(load_data("bands.npy", background="black", channels=1)) == set(map(bytes, GRAY_IMAGES))


def test_auto_background_leaves_no_image_blank():
    data = load_data(write_images(create_rgba_images(255)))
    assert collect_image_bytes(data) == set(map(bytes, GRAY_IMAGES)) and "composited over black" in data.notes[0]
    data = load_data(write_images(create_rgba_images(0), "photos/dark-{}.png"))
    assert len(collect_image_bytes(data)) == 48 and "composited over grey" in data.notes[0]
    with pytest.raises(InputError, match=r"0\.png is blank over white, and .*dark-0\.png is blank over black"):
        load_data(write_images(create_rgba_images(128), "photos/grey-{}.png"))


@pytest.mark.parametrize("wide_count", [6, 2])
def test_severe_crop_requires_explicit_fit(wide_count):
    (
        write_images(GRAY_IMAGES.reshape(6, 32, 8), "photos/tall-{}.png"),
        write_images(GRAY_IMAGES.reshape(6, 8, 32)[:wide_count], "photos/wide-{}.png"),
    )
    write_images(255 - GRAY_IMAGES.reshape(6, 32, 8)[: 6 - wide_count], "photos/more-{}.png")
    with pytest.raises(InputError, match=r"would remove (75|94)%.*data\.fit=pad"):
        load_data("photos", size=16)
    assert "removing up to" in load_data("photos", fit="crop").notes[0]
    tall = np.pad(GRAY_IMAGES.reshape(6, 32, 8), [(0, 0), (0, 0), (12, 12)])
    assert collect_image_bytes(load_data("photos", fit="pad", size=32)) > set(map(bytes, tall))


def test_mixed_orientations_are_cropped_and_arrays_can_be_padded():
    (
        write_images(np.resize(GRAY_IMAGES, (7, 9, 16)), "photos/landscape-{}.png"),
        write_images(np.resize(GRAY_IMAGES, (5, 16, 9))),
    )
    assert load_data("photos").shape == (1, 9, 16)
    np.save("narrow.npy", GRAY_IMAGES[:, :, :4])
    padded = np.pad(GRAY_IMAGES[:, :, :4], [(0, 0), (0, 0), (2, 2)])
    assert collect_image_bytes(load_data("narrow.npy", size=8, fit="pad", layout="nhw")) == set(map(bytes, padded))


def test_corrupt_files_are_all_reported_or_skipped():
    (
        write_images(GRAY_IMAGES[:12] // 2, "photos/dark/{}.png"),
        write_images(GRAY_IMAGES[12:] // 2 + 128, "photos/light/{}.png"),
    )
    Path("photos/dark/3.png").write_bytes(Path("photos/dark/3.png").read_bytes()[:-50])
    Path("photos/light/7.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)dark/3\.png.*light/7\.png.*data\.skip_damaged=true"):
        load_data("photos")
    data = load_data("photos", skip_damaged=True)
    assert len(collect_image_bytes(data)) == 22 and "2 skipped as corrupt" in data.notes[0]
    assert data.labels["train"].tolist() == (data.train[:, 0, 0, 0] // 128).tolist()
