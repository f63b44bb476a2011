"""The residual network beside pythae's for CIFAR, to the same reconstruction error. It needs `pip install pythae`.

CIFAR names a directory of 32x32 color images. Without it, the real CIFAR-10 is downloaded.
"""

import os
import time
from importlib.util import find_spec
from pathlib import Path

import torch

import vae
from vae.evaluation.pca_baseline import compute_psnr
from vae.inference.batches import iter_reconstructions
from vae.training.hardware import raise_malloc_trim_threshold, select_compute_dtype

_Z_DIM, _PYTHAE_SECONDS, _BATCH_SIZE = 256, 240, 64
# pythae's loss assumes pixel noise of variance 1, and collapses with beta 1. The residual network learns this one.
_BETA = 0.0025


def benchmark_resnet(output_directory: Path) -> None:
    if not find_spec("pythae"):
        print("photos: skipped, because pythae is not installed")
        return
    torch.set_num_threads(1)
    raise_malloc_trim_threshold()
    data = vae.load_data(os.environ.get("CIFAR", "cifar10"))
    shuffled = data.train[torch.randperm(len(data.train), generator=torch.Generator().manual_seed(0))]
    target_psnr, trained_count = _train_pythae(torch.from_numpy(shuffled), torch.tensor(data.validation))
    print(f"pythae's ResNet: {target_psnr:.2f} dB after {trained_count:,} images and {_PYTHAE_SECONDS} s")
    for image_count in range(4000, len(shuffled), 2000):  # one epoch from scratch, on a growing subset
        subset = vae.Data("subset", shuffled[:image_count], data.validation)
        start = time.perf_counter()
        trainer = vae.Trainer(vae.Settings(z_dim=_Z_DIM), subset)
        trainer.train_epoch()
        seconds = time.perf_counter() - start
        if (psnr := compute_psnr(iter_reconstructions(trainer.model.module, data.validation))) >= target_psnr:
            break
    verdict = f"{_PYTHAE_SECONDS / seconds:.1f}x sooner" if psnr >= target_psnr else "below the target"
    print(f"vae-sweep: {psnr:.2f} dB after {image_count:,} images and {seconds:.1f} s, {verdict}")


def _train_pythae(train: torch.Tensor, validation: torch.Tensor) -> tuple[float, int]:
    """Return pythae's best PSNR and its image count, in a faster loop than its trainer's, at 10x its learning rate."""
    from pythae.models import BetaVAE, BetaVAEConfig
    from pythae.models.nn.benchmarks.cifar import Decoder_ResNet_AE_CIFAR, Encoder_ResNet_VAE_CIFAR

    torch.manual_seed(0)
    config = BetaVAEConfig(input_dim=(3, 32, 32), latent_dim=_Z_DIM, beta=_BETA)
    model = BetaVAE(config, Encoder_ResNet_VAE_CIFAR(config), Decoder_ResNet_AE_CIFAR(config))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    has_bfloat16 = select_compute_dtype(vae.Settings(), torch.device("cpu")) == torch.bfloat16
    scores, trained_count = [], 0
    for _ in range(4):
        deadline = time.perf_counter() + _PYTHAE_SECONDS / 4
        while time.perf_counter() < deadline:
            x = train[torch.arange(trained_count, trained_count + _BATCH_SIZE) % len(train)].float().div_(255)
            with torch.autocast("cpu", enabled=has_bfloat16):
                loss = model({"data": x}).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            trained_count += _BATCH_SIZE
        with torch.no_grad():
            images = (chunk / 255 for chunk in validation.split(256))
            scores.append(compute_psnr((x, model.decoder(model.encoder(x).embedding).reconstruction) for x in images))
    return max(scores), trained_count
