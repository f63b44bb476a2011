"""Formatting of names, counts and sizes for messages."""

from collections.abc import Iterable
from itertools import islice


def format_names(names: Iterable[str], max_count: int = 3) -> str:
    """Join the first `max_count` names with commas, and append an ellipsis if there are more."""
    first_names = list(islice(names, max_count + 1))
    return ", ".join(first_names[:max_count]) + (", ..." if len(first_names) > max_count else "")


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or plural, such as `1 row` or `2,000 rows`."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_bytes(byte_count: float) -> str:
    """Return a size in decimal MB or GB, such as `1.5 GB`."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.1f} MB"
