"""Duplicate detection, which keeps identical items from being both trained on and held out."""

import math

import numpy as np
from numpy.typing import NDArray

from vae.data.sparse import Items

_BYTES_PER_CHUNK = 1 << 18  # fits in the CPU cache
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that the multiplication is invertible


def compute_digests(items: Items) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each item's bytes.

    Each 8-byte word is mixed with its offset, and the results are summed. Calling hashlib for each item takes five
    times as long on small images.
    """
    item_bytes = np.asarray(items[:1]).nbytes
    offset_hashes = _mix_bits_in_place(np.arange(1, math.ceil(item_bytes / 8) + 1, dtype=np.uint64))
    digests, chunk_size = np.empty(len(items), np.uint64), max(1, _BYTES_PER_CHUNK // max(1, item_bytes))
    for start in range(0, len(items), chunk_size):
        chunk = np.ascontiguousarray(items[start : start + chunk_size])
        words = np.zeros((len(chunk), len(offset_hashes)), np.uint64)
        words.view(np.uint8)[:, :item_bytes] = chunk.reshape(len(chunk), -1).view(np.uint8)
        words ^= offset_hashes
        digests[start : start + chunk_size] = _mix_bits_in_place(words).sum(axis=1)
    return digests


def _mix_bits_in_place(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Hash `words` in place, so that each output bit depends on all 64 input bits."""
    for _ in range(2):
        words ^= words >> np.uint64(32)
        words *= _HASH_MULTIPLIER
    words ^= words >> np.uint64(32)
    return words


def count_distinct(digests: NDArray[np.uint64]) -> int:
    """Return the number of distinct values in `digests`, which must not be empty."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(digests))))  # `np.unique` takes nine times as long


def select_holdout_indices(
    order: NDArray[np.int64], digests: NDArray[np.uint64], target_count: int
) -> NDArray[np.int64]:
    """Select the items to hold out, keeping each group of duplicates in one split.

    Args:
        order: A permutation of the item indices. Items are taken from its end.
        digests: Each item's digest.
        target_count: The approximate number of items to select.

    Returns:
        The selected indices, ordered as in `order`.
    """
    _, first_indices, group_ids, group_sizes = np.unique(
        digests, return_index=True, return_inverse=True, return_counts=True
    )
    candidates = group_ids[order[first_indices[group_ids[order]] == order]][::-1]
    # A large group, such as blank images, stays in training, since it would dominate the held-out split.
    candidates = candidates[group_sizes[candidates] <= max(target_count // 2, np.median(group_sizes))]
    group_count = int(np.searchsorted(group_sizes[candidates].cumsum(), target_count)) + 1
    selected_groups = candidates[: min(max(2, group_count), len(group_sizes) - 2)]
    return order[np.isin(group_ids[order], selected_groups)]


def format_duplicates_note(split_name: str, duplicate_count: int, item_count: int, plural: str) -> str:
    """Return the note on duplicates that were removed from a held-out split. `plural` is `Modality.plural`."""
    other_splits = "training" if split_name == "validation" else "training or validation"
    excluded = f"{duplicate_count:,} of {item_count:,} {split_name} {plural}"
    return f"{excluded} excluded as duplicates of {other_splits} {plural}"
