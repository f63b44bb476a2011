"""The default optimizer beside Adam with its defaults, on networks and data that neither was tuned on."""

import time
from pathlib import Path

import torch

import vae


def benchmark_optimizers(output_directory: Path) -> None:
    torch.set_num_threads(1)
    mnist, small_mnist = vae.load_data("mnist"), vae.load_data("mnist-5k")
    for label, data, settings, seconds in [
        ("hidden 64", mnist, {"hidden": 64}, 5),
        ("hidden 1,024", mnist, {"hidden": 1024}, 25),
        ("depth 4", mnist, {"depth": 4}, 6),
        ("Fashion-MNIST", vae.load_data("fashion-mnist"), {}, 5),
        ("500 images", vae.Data("500", small_mnist.train[:500], small_mnist.validation), {}, 2),
        ("conv on mnist-5k", small_mnist, {"network": "conv"}, 12),
    ]:
        soap, adam = (
            _measure_best_neg_elbo(vae.Settings(optimizer=name, **settings), data, seconds) for name in ("soap", "adam")
        )
        print(f"{label}, best validation -ELBO in {seconds} s: default {soap:.1f}, Adam {adam:.1f}")


def _measure_best_neg_elbo(settings: vae.Settings, data: vae.Data, seconds: float) -> float:
    """Train for `seconds`. An epoch that ends after the deadline does not count."""
    deadline, trainer = time.perf_counter() + seconds, vae.Trainer(settings, data)
    while time.perf_counter() < deadline:
        trainer.run_epoch()
    return min(epoch.metrics["val_neg_elbo"] for epoch in trainer.history[:-1] or trainer.history)
