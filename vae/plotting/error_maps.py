"""Heatmaps of the reconstruction error of individual items."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from vae.inference.trained_model import Vae
from vae.plotting.grids import render_grid
from vae.plotting.latent_space import create_canvas, render_tensor_tiles, upscale_images
from vae.support.files import save_png

_TILE_SIZE, _MARGIN, _CAPTION_HEIGHT = 96, 12, 24  # pixels
_MAX_NAME_LENGTH = 28


class ScoredItem(NamedTuple):
    """An item with its display name and its -ELBO in nats."""

    name: str
    neg_elbo: float
    item: Tensor


@torch.inference_mode()
def save_error_maps(model: Vae, items: Sequence[ScoredItem], path: Path) -> None:
    """Save a PNG with each item, its reconstruction and a heatmap of their difference. Heatmaps share one scale."""
    from matplotlib import colormaps

    x = torch.stack([scored.item for scored in items])
    x_hat = torch.cat([model.reconstruct(batch.to(model.device)).cpu() for batch in x.split(model.eval_batch_size)])
    originals, reconstructions = render_tensor_tiles(model, x), render_tensor_tiles(model, x_hat)
    errors = (originals - reconstructions).abs().mean(1)
    heatmaps_rgba = torch.from_numpy(colormaps["inferno"]((errors / errors.max().clamp(min=1e-6)).numpy()))
    heatmaps = heatmaps_rgba[..., :3].movedim(3, 1).float()
    triples = torch.stack([originals.expand(-1, 3, -1, -1), reconstructions.expand(-1, 3, -1, -1), heatmaps], 1)
    panels = [render_grid(upscale_images(triple, _TILE_SIZE), 3) for triple in triples]
    width, height = max(panels[0].width, 3 * _TILE_SIZE) + _MARGIN, panels[0].height + _CAPTION_HEIGHT + _MARGIN
    column_count = math.ceil(math.sqrt(len(panels) * height / width))
    row_count = math.ceil(len(panels) / column_count)
    canvas, draw = create_canvas(column_count * width + _MARGIN, row_count * height + _MARGIN)
    for index, (panel, scored) in enumerate(zip(panels, items, strict=True)):
        left, top = index % column_count * width + _MARGIN, index // column_count * height + _MARGIN
        name = ascii(scored.name)[1:-1]  # the default font has few non-ASCII glyphs
        name = name if len(name) <= _MAX_NAME_LENGTH else f"...{name[-_MAX_NAME_LENGTH:]}"
        draw.text((left, top + _CAPTION_HEIGHT / 2), f"{name}: {scored.neg_elbo:,.0f} nats", "black", anchor="lm")
        canvas.paste(panel, (left, top + _CAPTION_HEIGHT))
    save_png(canvas, path)
