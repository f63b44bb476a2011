"""How a source was read for training. A model stores this, and reads every inference input the same way."""

from vae.support.fields import FrozenConfig

PixelRange = tuple[float, float]  # the values of black and white
READER_OPTIONS = {"key", "layout", "header", "delimiter", "skip_rows", "encoding"}


class PreprocessingConfig(FrozenConfig):
    """The explicit and inferred reader options that a source was read with. Field names are stored keys."""

    ranges: dict[str, PixelRange] = {}  # noqa: RUF012, since pydantic copies it
    """The pixel range of each value type in the training data. Empty if the ranges are unknown."""
    background: str | None = None
    """The color behind transparent pixels, if there were any."""
    fit: str = "crop"
    """How images of another aspect ratio were resized: `crop` or `pad`."""
    shape: tuple[int, ...] | None = None
    """The shape of one item, if items were stored flattened."""
    layout: str | None = None
    """The axis order of an array of continuous values."""
    features: tuple[str, ...] = ()
    """The names of the columns that each item's values came from, in order, unless the transform stores them."""
    has_header: bool = False
    """Whether the training table had column names."""
    decimal: str = "point"
    """The decimal separator of the training table: `point` or `comma`."""
    missing: tuple[str, ...] = ()
    """The missing-value markers of `data.missing`."""
    reader_options: dict[str, bool | int | str] = {}  # noqa: RUF012, since pydantic copies it
    """The `READER_OPTIONS` that were set. Each applies to inference inputs whose file format supports it."""

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def has_conflicting_ranges(self, other: "PreprocessingConfig") -> bool:
        """Return whether `other` has a different pixel range for a value type that both have."""
        return any(other.ranges.get(value_type, bounds) != bounds for value_type, bounds in self.ranges.items())
