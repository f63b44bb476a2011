"""The throughput of one GPU when trials share it: as processes, and as one batched step."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch.nn import functional

import vae
from benchmarks.harness import BASELINES_DIRECTORY
from vae.training.cuda_graphs import CudaGraphCache

TRIAL_COUNTS = (1, 2, 4, 8, 16)
_MEASUREMENT_SECONDS, _BATCH_SIZE = 2.0, 500


def measure_process_throughput(side: str) -> dict[int, float]:
    """Return the total MNIST epochs per second for each of `TRIAL_COUNTS`."""
    context = multiprocessing.get_context("spawn")
    barrier, rates = context.Barrier(max(TRIAL_COUNTS)), context.Queue()
    processes = [
        context.Process(target=_run_process, args=(side, index, barrier, rates)) for index in range(max(TRIAL_COUNTS))
    ]
    for process in processes:
        process.start()
    totals = {count: sum(rates.get(timeout=120) for _ in range(count)) for count in TRIAL_COUNTS}
    for process in processes:
        process.join()
    return totals


def _run_process(side: str, index: int, barrier, rates) -> None:
    torch.set_num_threads(1)
    train_epoch = (
        _create_tuned_epoch_function()
        if side == "tuned"
        else vae.Trainer(vae.Settings(), vae.load_data("mnist"), 0, "cuda").run_epoch
    )
    for _ in range(1 if side == "tuned" else 5):  # by then the trainer's batch size has doubled
        train_epoch()
    for count in TRIAL_COUNTS:
        barrier.wait()
        if index < count:
            rates.put(_measure_calls_per_second(train_epoch))


def _create_tuned_epoch_function() -> Callable[[], object]:
    from torchvision import datasets

    sys.path.append(str(BASELINES_DIRECTORY))
    import trainers

    mnist, model = datasets.MNIST(os.environ["VAE_DATA_DIR"]), trainers.Vae(256, 16).cuda()
    return partial(next, trainers.TRAINERS["tuned"](model, mnist, 54_000, 1, 1e-3))


def _measure_calls_per_second(function: Callable[[], object]) -> float:
    start, call_count = time.perf_counter(), 0
    while time.perf_counter() < start + _MEASUREMENT_SECONDS:
        function()
        torch.cuda.synchronize()
        call_count += 1
    return call_count / (time.perf_counter() - start)


def measure_batched_throughput(trial_count: int) -> float:
    """Return the trial steps per second of 256/16 MLPs that share one captured Adam step, unlike `vae.Trainer`."""
    encoder, decoder = (
        [
            [(0.02 * torch.randn(trial_count, rows, width, device="cuda")).requires_grad_() for rows in (inputs, 1)]
            for inputs, width in pairwise(widths)
        ]
        for widths in ((784, 256, 256, 32), (16, 256, 256, 784))
    )
    weights = [tensor for layer in encoder + decoder for tensor in layer]
    optimizer = torch.optim.Adam(weights, fused=True, capturable=True)
    x = torch.rand(trial_count, _BATCH_SIZE, 784, device="cuda")

    def apply_layers(layers: list[list[torch.Tensor]], values: torch.Tensor) -> torch.Tensor:
        for index, (weight, bias) in enumerate(layers):
            values = torch.baddbmm(bias, values.relu() if index else values, weight)
        return values

    def train_step() -> None:
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            mu, logvar = apply_layers(encoder, x).chunk(2, -1)
            logits = apply_layers(decoder, mu + torch.randn_like(mu) * (logvar / 2).exp())
            kl = (mu.square() + logvar.exp() - logvar).sum() / 2
            loss = functional.binary_cross_entropy_with_logits(logits, x, reduction="sum") + kl
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    replay = partial((cache := CudaGraphCache(x.device)).run, "step", train_step)
    replay(), replay()
    assert cache.graphs["step"]
    return trial_count * _measure_calls_per_second(replay)
