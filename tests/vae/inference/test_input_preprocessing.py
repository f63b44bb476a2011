"""Inference inputs are preprocessed like the model's training images."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import vae
from sweep.results.output_writer import OutputWriter
from vae.errors import InputError

GRAY = np.random.default_rng(0).integers(256, size=(24, 8, 8), dtype=np.uint8)
GRAY_UINT16 = GRAY.astype(np.uint16)


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_images(name, images, as_files=False):
    if not as_files:
        np.save(name, images)
        return f"{name}.npy"
    for index, image in enumerate(images):
        Path(name).mkdir(exist_ok=True)
        Image.fromarray(image).save(f"{name}/{index:02}.tif")
    return name


def train_and_reload(source, **options):
    vae.save(vae.train(vae.load_data(source, **options), 1, hidden=8, z_dim=2), "model.safetensors")
    return vae.load("model.safetensors")


def assert_encodes_as(model, source, expected_pixels, *data_overrides):
    OutputWriter(model, data_overrides=data_overrides).encode("latents.npy", source)
    expected = model.encode(torch.tensor(expected_pixels, dtype=torch.float32)[:, None])[0]
    np.testing.assert_allclose(np.load("latents.npy"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("training", "options", "inputs", "expected_pixels"),
    [
        (GRAY_UINT16 * 257, {}, GRAY_UINT16, GRAY / 65_535),
        (GRAY, {}, GRAY // 128, GRAY // 128 / 255),
        (GRAY * 1.0, {}, GRAY / 1000, GRAY / 255_000),
        (GRAY / 255, {}, GRAY / 5, GRAY / 5),
        (GRAY / 127.5 - 1, {"range": (-1, 1)}, GRAY / 50 - 3, GRAY / 100 - 1),
        (GRAY_UINT16 * 16, {"range": (0, 4095)}, GRAY_UINT16 * 32, GRAY_UINT16 * 32 / 4095),
        (GRAY_UINT16 * 257, {}, GRAY_UINT16.astype(np.int64), GRAY / 65_535),
        (GRAY_UINT16 * 257, {}, GRAY, GRAY / 255),
        (GRAY / 255, {}, GRAY.astype(np.int64), GRAY / 255),
        (GRAY, {}, GRAY / 255, GRAY / 255),
        (GRAY, {}, GRAY * 1.0, GRAY / 255),
        (GRAY, {}, GRAY > 99, GRAY > 99),
    ],
)
@pytest.mark.parametrize("as_files", [False, True], ids=["array", "files"])
def test_inference_uses_training_pixel_range_without_clipping(training, options, inputs, expected_pixels, as_files):
    model = train_and_reload(write_images("training", training), **options)
    if as_files and inputs.dtype == np.float64:
        inputs = inputs.astype(np.float32)
    assert_encodes_as(model, write_images("inputs", inputs, as_files and inputs.dtype != np.int64), expected_pixels)


def test_bright_outlier_does_not_change_other_latents():
    model = train_and_reload(write_images("training", GRAY))
    with_outlier = np.concatenate([GRAY / 255, GRAY[:1] * 1.0])
    assert_encodes_as(model, write_images("inputs", with_outlier), with_outlier)


def test_mask_model_reads_image_files_and_rejects_ambiguous_scale():
    model = train_and_reload(write_images("training", GRAY // 128))
    assert_encodes_as(model, write_images("masks", GRAY // 128 * 255, as_files=True), GRAY // 128)
    with pytest.raises(InputError, match=r"is ambiguous.*--read 'data.range=\[0, 1\]' or 'data.range=\[0, 65535\]'"):
        OutputWriter(model).encode("latents.npy", write_images("inputs", GRAY_UINT16))
    assert_encodes_as(model, "inputs.npy", GRAY / 200, "data.range=[0, 200]")


def test_inference_uses_training_background_and_padding():
    def create_rgba_images(foreground):
        return np.stack([np.full_like(GRAY, foreground)] * 3 + [GRAY], axis=-1)

    model = train_and_reload(write_images("training", create_rgba_images(255), as_files=True), fit="pad")
    padded = np.pad(GRAY[:, :, :4], [(0, 0), (0, 0), (2, 2)])
    assert_encodes_as(model, write_images("inputs", create_rgba_images(255)[:, :, :4], as_files=True), padded / 255)
    with pytest.raises(InputError, match="is blank over black"):
        OutputWriter(model).encode("latents.npy", write_images("dark", create_rgba_images(0), as_files=True))


@pytest.mark.parametrize(("training", "options"), [(GRAY_UINT16 * 4, {"range": (0, 1023)}), (GRAY / 255, {})])
def test_8_bit_files_are_scaled_by_255_regardless_of_training_range(training, options):
    model = train_and_reload(write_images("training", training), **options)
    for name, inputs in (("bright", GRAY), ("dark", GRAY // 100)):
        assert_encodes_as(model, write_images(name, inputs, as_files=True), inputs / 255)


@pytest.mark.parametrize(
    ("training", "options", "inputs"),
    [
        (GRAY_UINT16 * 4, {"range": (0, 1023)}, GRAY),
        (GRAY, {}, GRAY_UINT16.astype(np.int64) * 257),
        (GRAY * 1.0, {}, GRAY / 255),
        (GRAY / 127.5 - 1, {"range": (-1, 1)}, GRAY / 255),
    ],
)
def test_array_with_ambiguous_pixel_range_is_rejected(training, options, inputs):
    model = train_and_reload(write_images("training", training), **options)
    with pytest.raises(InputError, match="pixel range is ambiguous"):
        OutputWriter(model).encode("latents.npy", write_images("inputs", inputs))
