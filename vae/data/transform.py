"""The interface between a source's raw values and the items that a model takes and returns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from numpy.typing import NDArray

from vae.data.modality import Shape
from vae.data.options import DataOptions
from vae.data.sparse import Items
from vae.support.fields import FrozenConfig

Rows = NDArray[Any]


class FeatureTransform(FrozenConfig):
    """A conversion between raw rows and items. It is fitted to the training split alone, and stored with a model.

    The default implementations leave values unchanged. Field names are stored keys.

    Attributes:
        name: The type of the values. It is stored, and selects a likelihood's implementation.
        likelihood: The likelihood that standardizes the items, or None if they need no standardization.
        is_normalized: Whether items are intensities in [0, 1], which can be displayed as they are.
        is_discrete: Whether a likelihood gives the values probabilities, and not densities.
        dtype_scales: For each dtype that items can be stored in, the divisor that converts them to a model's inputs.
    """

    name: ClassVar[str]
    likelihood: ClassVar[str | None] = None
    is_normalized: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    dtype_scales: ClassVar[Mapping[str, int]] = {"float32": 1}

    @property
    def is_eight_bit(self) -> bool:
        """Whether the training items are stored as uint8."""
        return False

    @property
    def value_range(self) -> tuple[float, float]:
        """The bounds of an item's values."""
        return (0, 1) if self.is_normalized else (-math.inf, math.inf)

    @property
    def batch_key(self) -> str | None:
        """The name of the column or array that held each training row's batch, if any."""
        return None

    def fit(self, train: Iterable[Rows]) -> Self:
        """Fit a copy of this transform.

        Args:
            train: Chunks of raw training rows.

        Returns:
            The fitted copy.

        Raises:
            InputError: If the rows cannot be encoded.
        """
        return self

    def recode(self, raw: Rows, fitted: Self) -> Rows:
        """Convert `raw` rows that were read under this unfitted transform to raw rows of `fitted`."""
        return raw

    def pool_labels(self, labels: Rows) -> Rows:
        """Replace the classes in `labels` that fitting has dropped."""
        return labels

    def describe_fit(self, fitted: Self) -> list[str]:
        """Return notes on what `fitted` has dropped from this unfitted transform."""
        return []

    def describe_values(self) -> str:
        """Return the type of the values, for a data set's summary."""
        return self.name

    def validate_training_items(self, train: Items, options: DataOptions) -> None:
        """Check the prepared training split.

        Args:
            train: The training items, as they are stored.
            options: The options that they were read with.

        Raises:
            InputError: If the values suggest that the source was misread.
        """

    def transform(self, raw: Rows) -> Rows:
        """Convert `raw` rows to items. Return `raw` itself if nothing changes."""
        return raw

    def quantize(self, items: Rows) -> Rows:
        """Return `items` as they would be after being written to a file and read again."""
        return items

    def get_input_shape(self, shape: Shape) -> Shape:
        """Return the shape that the encoder receives for an item of this `shape`."""
        return shape

    def get_option_overrides(self, shape: Shape) -> dict[str, Any]:
        """Return the `DataOptions` fields that convert an inference input to items of this `shape`."""
        return {}

    def get_required_columns(self, feature_names: Sequence[str]) -> set[str]:
        """Return the columns that an inference input must have, given the training source's `feature_names`."""
        return set(feature_names)

    def scale_for_display(self, items: Rows) -> Rows:
        """Map the values of `items` to [0, 1]."""
        return items

    def to_columns(self, items: Rows, names: Sequence[str]) -> dict[str, Rows]:
        """Convert flat items to the columns of a user's table.

        Args:
            items: An array of shape (N, F).
            names: The training source's feature names. If it is empty, columns are numbered.

        Returns:
            Each column by name: floats with NaN, or strings with None.
        """
        column_names = names or [f"column {index + 1}" for index in range(items.shape[1])]
        return dict(zip(column_names, items.T, strict=True))

    def get_diagnostic_columns(self, items: Rows, names: Sequence[str]) -> dict[str, Rows]:
        """Return the columns that are plotted to compare generated and real `items`, most informative first."""
        return self.to_columns(items, names)

    def to_array(self, items: Rows) -> Rows:
        """Return the values of `items` that an `.npy` file holds."""
        return items

    def set_label(self, items: Rows, label: str) -> Rows:
        """Write `label` into `items`, in place, if they have a label column. Return them."""
        return items

    def to_stored(self) -> dict[str, Any] | None:
        """Return the value of the stored key `units`."""
        return {"values": self.name} | self.model_dump(exclude_defaults=True)

    def to_digest_bytes(self) -> bytes:
        """Return this transform's contribution to a data set's fingerprint."""
        return self.model_dump_json(exclude_defaults=True).encode()

    def to_export_json(self) -> str | None:
        """Return the JSON that an exported model needs to encode its inputs, or None if it needs none."""
        return None
