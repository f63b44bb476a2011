"""The time to prepare and train on 60,000 and 600,000 images, as an array and as PNG files."""

import json
import re
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import ROOT_DIRECTORY, Row, iter_json_output


def benchmark_data_preparation(output_directory: Path) -> None:
    from vae import load_data

    digits, directory = load_data("mnist", validation="test").train[:, 0], output_directory / "data"
    for image_count in (60_000, 600_000):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        images = np.concatenate([np.roll(digits, shift, axis=2) for shift in range(image_count // len(digits))])
        np.save(directory / "images.npy", images)
        for index, image in enumerate(images):
            (directory / "png" / str(index % 10)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(directory / f"png/{index % 10}/{index}.png", compress_level=1)
        environment = {"PYTHONPATH": str(ROOT_DIRECTORY), "XDG_CACHE_HOME": str(directory / "cache")}
        cases = [("images.npy", "prepare"), ("images.npy", "train"), ("png", "prepare")]
        if image_count == 60_000:
            cases.append(("png", "torchvision"))
        for source, step in cases:
            (row,) = iter_json_output("-m", __name__, step, directory / source, one_core=step == "train", **environment)
            figures = ", ".join(f"{key} {value:.2f}" for key, value in row.items())
            print(f"{image_count:,} images, {source}, {step}: {figures}")
    shutil.rmtree(directory)


def _time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_preparation(source: str) -> Row:
    from vae import load_data

    return {"first s": _time_call(lambda: load_data(source)), "cached s": _time_call(lambda: load_data(source))}


def measure_epoch(source: str) -> Row:
    import vae

    seconds = vae.Trainer(vae.Settings(), vae.load_data(source)).run_epoch().seconds
    private_kilobytes = re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return {"epoch s": seconds, "private MB": int(private_kilobytes) / 1024}


def measure_torchvision_pass(source: str) -> Row:
    """Time one pass of `ImageFolder`, which decodes every file again in every epoch."""
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    images = datasets.ImageFolder(source, transforms.ToTensor(), loader=Image.open)
    return {"one pass s": _time_call(lambda: sum(1 for _ in DataLoader(images, 500, shuffle=True, num_workers=2)))}


if __name__ == "__main__":
    measurements = {"prepare": measure_preparation, "train": measure_epoch, "torchvision": measure_torchvision_pass}
    print(json.dumps(measurements[sys.argv[1]](sys.argv[2])))
