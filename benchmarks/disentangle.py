"""The best trial of disentangle.yaml with new seeds, beside pythae's beta-TCVAE, which needs `pip install pythae`."""

import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from statistics import median

import torch
from torch import nn

import vae
from benchmarks.harness import get_best_result, run_timed_sweep
from vae.evaluation.disentanglement import compute_mutual_information_gap
from vae.training.hardware import flush_denormals, raise_malloc_trim_threshold, select_compute_dtype

_TARGET_MIG, _MAX_SECONDS, _BATCH_SIZE = 0.40, 120, 64
Encoder = Callable[[torch.Tensor], torch.Tensor]


def benchmark_disentanglement(output_directory: Path) -> None:
    sweep, start, end = run_timed_sweep(output_directory / "workspace", "disentangle.yaml")
    best, data = get_best_result(sweep), vae.load_data("shapes")
    print(f"the sweep: {end - start:.0f} s, {sweep.spec.space.extract_point(best.trial.params)}\n  {best.metrics}")
    print(f"  {best.test_scores}\n  {best.baseline}")
    torch.set_num_threads(1)
    raise_malloc_trim_threshold()
    curves = [
        list(_iter_mig_curve(_train_vae(best.trial.params, data, seed, best.best_epoch), data))
        for seed in range(100, 105)
    ]
    _print_summary("vae-sweep", curves)
    if not find_spec("pythae"):
        print("pythae: skipped, because it is not installed")
        return
    # pythae's default MLP, and the best of the few convolutional settings that were tried.
    for network, seeds in (("mlp", range(100, 101)), ("conv", range(100, 105))):
        _print_summary(
            f"pythae's {network}",
            [_collect_until_target(_iter_mig_curve(_train_pythae(network, data, seed), data)) for seed in seeds],
        )


def _collect_until_target(curve: Iterator[tuple[float, float]]) -> list[tuple[float, float]]:
    points = []
    for point in curve:
        points.append(point)
        if point[1] >= _TARGET_MIG:
            break
    return points


def _print_summary(side: str, curves: list[list[tuple[float, float]]]) -> None:
    seconds_to_target = [
        next((seconds for seconds, mig in curve if mig >= _TARGET_MIG), float("inf")) for curve in curves
    ]
    final_migs, best_migs = [curve[-1][1] for curve in curves], [max(mig for _, mig in curve) for curve in curves]
    print(f"{side}: test MIG {_format_median(final_migs, 2)} at the end, and at best {_format_median(best_migs, 2)}")
    print(f"  seconds to {_TARGET_MIG}: {_format_median(seconds_to_target, 1)}", flush=True)


def _format_median(values: list[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({', '.join(f'{value:.{digits}f}' for value in values)})"


def _iter_mig_curve(epochs: Iterator[Encoder], data: vae.Data) -> Iterator[tuple[float, float]]:
    """Yield the cumulative training seconds and the test MIG after each epoch."""
    seconds, x = 0.0, torch.tensor(data.test) / 255
    while seconds < _MAX_SECONDS:
        start = time.perf_counter()
        if (encode := next(epochs, None)) is None:
            return
        seconds += time.perf_counter() - start
        with torch.no_grad():
            yield seconds, compute_mutual_information_gap(encode(x).numpy(), data.factors["test"])


def _train_vae(params: dict, data: vae.Data, seed: int, epochs: int) -> Iterator[Encoder]:
    trainer = vae.Trainer(vae.Settings(**params), data, seed)
    for _ in range(epochs):
        trainer.train_epoch()
        yield lambda x: trainer.model.encode(x).mu


def _train_pythae(network: str, data: vae.Data, seed: int) -> Iterator[Encoder]:
    """Train pythae's model in a faster loop than its trainer's, with bfloat16 and 10x its default learning rate."""
    from pythae.models import BetaTCVAE, BetaTCVAEConfig

    torch.manual_seed(seed)
    config = BetaTCVAEConfig(input_dim=data.shape, latent_dim=10, beta=4, reconstruction_loss="bce")
    model, train = BetaTCVAE(config, *(_build_conv_networks() if network == "conv" else ())), torch.tensor(data.train)
    has_bfloat16 = select_compute_dtype(vae.Settings(), torch.device("cpu")) == torch.bfloat16
    for network_half in (model.encoder, model.decoder):
        network_half.forward = _wrap_in_autocast(network_half.forward) if has_bfloat16 else network_half.forward
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for _ in count():
        with flush_denormals(), torch.enable_grad():
            for rows in torch.randperm(len(train)).split(_BATCH_SIZE):
                optimizer.zero_grad()
                model({"data": train[rows].float().div_(255)}, dataset_size=len(train)).loss.backward()
                optimizer.step()
        yield lambda x: model.encoder(x).embedding


def _wrap_in_autocast(forward: Callable) -> Callable:
    """The sigmoid and the loss need float32."""
    from pythae.models.base.base_utils import ModelOutput

    def forward_in_bfloat16(x: torch.Tensor) -> ModelOutput:
        with torch.autocast("cpu"):
            return ModelOutput(**{name: value.float() for name, value in forward(x).items()})

    return forward_in_bfloat16


def _build_conv_networks() -> tuple[nn.Module, nn.Module]:
    """Build the standard network for dSprites (Burgess et al. 2018), without one layer, for images of half the size."""
    from pythae.models.base.base_utils import ModelOutput
    from pythae.models.nn import BaseDecoder, BaseEncoder

    def interleave_relus(*layers: nn.Module) -> nn.Module:
        pairs = [module for layer in layers for module in (layer, nn.ReLU())]
        return nn.Sequential(*pairs[:-1]).to(memory_format=torch.channels_last)

    class Encoder(BaseEncoder):
        def forward(self, x: torch.Tensor) -> ModelOutput:
            mu, logvar = self.layers(x).chunk(2, 1)
            return ModelOutput(embedding=mu, log_covariance=logvar)

    class Decoder(BaseDecoder):
        def forward(self, z: torch.Tensor) -> ModelOutput:
            return ModelOutput(reconstruction=self.layers(z).float().sigmoid())

    encoder, decoder = Encoder(), Decoder()
    down = (nn.Conv2d(channels, 32, 4, 2, 1) for channels in (1, 32, 32))
    encoder.layers = interleave_relus(*down, nn.Flatten(), nn.Linear(512, 256), nn.Linear(256, 256), nn.Linear(256, 20))
    up = (nn.ConvTranspose2d(32, channels, 4, 2, 1) for channels in (32, 32, 1))
    dense = nn.Linear(10, 256), nn.Linear(256, 256), nn.Linear(256, 512)
    decoder.layers = interleave_relus(*dense, nn.Unflatten(1, (32, 4, 4)), *up)
    return encoder, decoder
