"""Latent space visualizations: interpolation, the 2D manifold, and latent traversals."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from vae.data.sparse import Items
from vae.errors import InputError
from vae.inference.batches import compute_posteriors
from vae.inference.scoring import compute_mean_elbo_terms
from vae.inference.trained_model import Vae
from vae.plotting.grids import render_grid
from vae.plotting.tiles import render_item_tiles
from vae.support.files import atomic_write, save_png

_TRAVERSAL_RANGE = 3.0  # standard deviations of the prior
_MAX_TRAVERSED_LATENTS = 256
_MIN_TILE_SIZE = 56  # pixels; large enough for a label next to each tile


@torch.inference_mode()
def decode_latents(model: Vae, latents: Tensor) -> Tensor:
    """Decode `latents` in batches, and return the items on the CPU."""
    return torch.cat([model.decode(chunk.to(model.device)).cpu() for chunk in latents.split(model.eval_batch_size)])


def render_tensor_tiles(model: Vae, items: Tensor) -> Tensor:
    """Render CPU `items` as a tensor of tiles (N, 1 or 3, H, W)."""
    return torch.from_numpy(render_item_tiles(items, model.schema))


def decode_interpolation(model: Vae, endpoints: Items | Tensor, steps: int) -> Tensor:
    """Decode `steps` evenly spaced latents between the posterior means of the two `endpoints`, inclusive."""
    start, end = compute_posteriors(model.module, endpoints).mu
    return decode_latents(model, torch.lerp(start, end, torch.linspace(0, 1, steps)[:, None]))


def decode_manifold(model: Vae, side: int) -> Tensor:
    """Decode a `side` by `side` grid of quantiles of a 2D prior, in row-major order, with the highest z1 first."""
    if model.settings.z_dim != 2:
        raise InputError(
            f"a manifold requires z_dim=2, but this model has z_dim={model.settings.z_dim}; select another trial"
        )
    quantiles = torch.special.ndtri((torch.arange(side) + 0.5) / side)
    return decode_latents(model, model.prior.unstandardize(torch.cartesian_prod(quantiles.flip(0), quantiles).flip(1)))


@dataclass(frozen=True)
class Traversal:
    """A latent traversal: the decoded images of one item as each active latent dimension varies on its own."""

    latent_indices: list[int]
    """The active latent dimensions, by decreasing KL."""
    kl_values: list[float]
    """The mean KL of each of those dimensions, in nats."""
    images: Tensor  # (latents, steps, C, H, W)

    @staticmethod
    def from_model(model: Vae, start: Items | Tensor, reference_items: Items | Tensor, steps: int) -> "Traversal":
        """Compute a traversal.

        Args:
            model: The trained model.
            start: One item, (1, *shape). Its posterior mean provides the values of the dimensions that are fixed.
            reference_items: The items on which each dimension's KL and activity are measured.
            steps: The number of values per dimension.

        Returns:
            The traversal.

        Raises:
            InputError: If no latent dimension is active.
        """
        terms = compute_mean_elbo_terms(model.module, reference_items)
        rounded_kl = torch.tensor([round(kl, 3) for kl in terms.kl_by_latent])
        order = rounded_kl.argsort(descending=True, stable=True)
        indices = order[terms.is_active.cpu()[order]][:_MAX_TRAVERSED_LATENTS]
        if not len(indices):
            raise InputError("cannot traverse the latents: this model's posterior has collapsed, so none is active")
        z = compute_posteriors(model.module, start).mu.repeat(len(indices), steps, 1)
        z_scores = torch.linspace(-_TRAVERSAL_RANGE, _TRAVERSAL_RANGE, steps)
        latent_values = model.prior.unstandardize(z_scores[:, None].expand(steps, model.settings.z_dim))
        z[torch.arange(len(indices)), :, indices] = latent_values.T[indices]
        tiles = torch.cat([render_tensor_tiles(model, decode_latents(model, row)) for row in z])
        return Traversal(indices.tolist(), rounded_kl[indices].tolist(), tiles.unflatten(0, z.shape[:2]))

    def save_png(self, path: Path) -> None:
        """Save a grid with one row per latent dimension, from -3 to +3 standard deviations."""
        row_count, step_count = self.images.shape[:2]
        grid = render_grid(upscale_images(self.images.flatten(0, 1)), step_count)
        left, top = 116, 26  # the margins for the labels
        canvas, draw = create_canvas(grid.width + left, grid.height + top)
        canvas.paste(grid, (left, top))
        for row, label in enumerate(self._format_labels()):
            draw.text((left - 10, top + (row + 0.5) * grid.height / row_count), label, "black", anchor="rm")
        ticks = (0.5, f"-{_TRAVERSAL_RANGE:g}"), (step_count / 2, "0"), (step_count - 0.5, f"+{_TRAVERSAL_RANGE:g}")
        for column, label in ticks:
            draw.text((left + column * grid.width / step_count, top / 2), label, "black", anchor="mm")
        save_png(canvas, path)

    def save_gif(self, path: Path) -> None:
        """Save an animation with one tile per latent dimension. It loops forward and backward through the steps."""
        column_count = min(len(self.latent_indices), math.ceil(1.3 * math.sqrt(len(self.latent_indices))))
        frames = []
        for images in self.images.unbind(1):
            tiles = [render_grid(upscale_images(image[None], 2 * _MIN_TILE_SIZE)) for image in images]
            width, height = max(tiles[0].width, 2 * _MIN_TILE_SIZE) + 8, tiles[0].height + 28
            canvas, draw = create_canvas(width * column_count, height * math.ceil(len(tiles) / column_count))
            for index, (tile, label) in enumerate(zip(tiles, self._format_labels(), strict=True)):
                left, top = index % column_count * width, index // column_count * height
                canvas.paste(tile, (left + (width - tile.width) // 2, top + 24))
                draw.text((left + width / 2, top + 13), label, "black", anchor="mm")
            frames.append(canvas)
        later_frames = frames[1:] + frames[-2:0:-1]
        with atomic_write(path) as temporary_path:
            frames[0].save(temporary_path, "GIF", save_all=True, append_images=later_frames, duration=80, loop=0)

    def _format_labels(self) -> list[str]:
        return [f"z{index}: {kl:.2f} nats" for index, kl in zip(self.latent_indices, self.kl_values, strict=True)]


def upscale_images(images: Tensor, min_size: int = _MIN_TILE_SIZE) -> Tensor:
    """Upscale `images` (N, C, H, W) by pixel repetition, until the longer side is at least `min_size`."""
    factor = math.ceil(min_size / max(images.shape[2:]))
    return images.repeat_interleave(factor, 2).repeat_interleave(factor, 3)


def create_canvas(width: int, height: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    """Return a white RGB image, and a drawing context for it with the label font."""
    canvas = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(canvas)
    draw.font = ImageFont.load_default(14)
    return canvas, draw
