"""Tests that `generate` never overwrites its inputs or adds files to a dataset."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sweep


@pytest.fixture
def read_data_files(run_tiny_sweep):
    """Run a sweep on the directory `photos`, and return a function that reads all the data files."""
    images = np.load("digits.npz")["images"][:20, 0]
    for directory in ("photos", "others", "raw"):
        Path(directory).mkdir()
        for index, image in enumerate(images):
            Image.fromarray(image).save(f"{directory}/photo{index}.png")
    np.save("x.npy", images), np.save("z.npy", np.zeros((3, 2)))
    Path("link.npy").symlink_to("x.npy")
    Path("photos/linked").symlink_to("../raw")
    run_tiny_sweep("space.z_dim=2", data="photos")
    return lambda: {file: file.read_bytes() for pattern in ("*.npy", "*/*.png") for file in Path().glob(pattern)}


def test_generate_rejects_output_that_overwrites_or_extends_source(read_data_files, run_command):
    before, checkpoint = read_data_files(), sweep.open_sweep().trials().checkpoint.iloc[0]
    for arguments, message in {
        "--encode x.npy --out x.npy": "would overwrite",
        "--encode link.npy --out ./x.npy": "would overwrite",
        "--decode z.npy --out z.npy": "would overwrite",
        "--traverse others/photo1.png --out others/photo1.png": "would overwrite",
        "--interpolate 0 others/photo1.png --out others/photo1.png": "would overwrite",
        "--scatter --images others --out others/photo1.png": "would overwrite",
        "--reconstructions --images x.npy --out x.npy": "would overwrite",
        "--out photos/photo1.png": "would overwrite",
        "--out photos/samples.png": "would become training data",
        "--out photos/new": "would become training data",
        "--reconstructions --images others --out others/more": "would be read as input",
        "--out raw/photo1.png": "would overwrite",
        "--out photos/linked/new": "would become training data",
        "--model CHECKPOINT --out photos/photo1.png": "would overwrite",
        "--out others": "is not empty",
    }.items():
        assert (
            message in run_command("generate", *arguments.replace("CHECKPOINT", checkpoint).split(), exit_code=2).stderr
        )
    assert read_data_files() == before and not Path("photos/new").exists()


@pytest.mark.parametrize("overwriting_arguments", [["--encode", "x.npy"], ["--out", "latents.npy"]])
def test_encode_file_list_is_deleted_when_latents_are_overwritten(read_data_files, run_command, overwriting_arguments):
    run_command("generate", "--encode", "others")
    assert len(Path("latents.npy.txt").read_text().splitlines()) == 20
    run_command("generate", *overwriting_arguments)
    assert not Path("latents.npy.txt").exists()
