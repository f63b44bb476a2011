"""Data augmentation: random horizontal flips and translations of a batch of images."""

import torch
from torch import Tensor

_MAX_SHIFT_FRACTION = 1 / 16  # of the height or the width


def augment_images(images: Tensor, augment: str, generator: torch.Generator) -> Tensor:
    """Apply the `augment` setting to images (N, C, H, W) of any dtype. Shifts use reflection padding."""
    if augment == "none":
        return images
    image_count, _, height, width = images.shape

    def sample_source_indices(size: int) -> Tensor:
        """Return the input index of each output pixel along an axis of length `size`, as (N, size)."""
        max_shift = max(1, round(size * _MAX_SHIFT_FRACTION)) if "shift" in augment else 0
        shifts = torch.randint(-max_shift, max_shift + 1, (image_count, 1), generator=generator, device=images.device)
        last_index, shifted = size - 1, (torch.arange(size, device=images.device) + shifts).abs()
        return (last_index - (last_index - shifted).abs()).clamp_(min=0)

    row_indices, column_indices = sample_source_indices(height), sample_source_indices(width)
    if "flip" in augment:
        is_flipped = torch.rand(image_count, 1, generator=generator, device=images.device) < 0.5
        column_indices = column_indices.flip(1).where(is_flipped, column_indices)
    shifted_vertically = images.gather(2, row_indices[:, None, :, None].expand_as(images))
    return shifted_vertically.gather(3, column_indices[:, None, None].expand_as(images))
