"""The properties of a data set that its defaults depend on."""

from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class DatasetStatistics:
    """A summary of a data set, in plain values."""

    modality: str
    """The value of `data.kind`."""
    shape: Shape
    """The shape of one item."""
    transform: str
    """The name of the feature transform, such as `pixels` or `counts`."""
    train_count: int
    saturated_fraction: float = 1.0
    """The fraction of the pixels that are nearly 0 or nearly 1."""
