"""The description of one item, which a model stores and applies to every inference input."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Self

from vae.data.modality import MODALITIES, Modality, Shape
from vae.data.preprocessing import PreprocessingConfig
from vae.data.transform import FeatureTransform


@dataclass(frozen=True)
class DataSchema:
    """An item's modality and shape, and the conversion from a source's values to items.

    Attributes:
        modality: The type of item.
        shape: The shape of one item.
        transform: The transform that was fitted to the training split.
        preprocessing: The reader options that training used. They have their defaults if they are unknown.
    """

    modality: Modality
    shape: Shape
    transform: FeatureTransform
    preprocessing: PreprocessingConfig = field(default_factory=PreprocessingConfig)

    @property
    def input_shape(self) -> Shape:
        """The shape of one item as the encoder receives it."""
        return self.transform.get_input_shape(self.shape)

    def to_stored(self) -> dict[str, Any]:
        """Serialize the schema.

        Returns:
            JSON-compatible values, under the keys that checkpoint headers and `about.json` use.
        """
        return {
            "kind": self.modality.name,
            "shape": self.shape,
            "units": self.transform.to_stored(),
            "eight_bit": self.transform.is_eight_bit,
            "conventions": self.preprocessing.model_dump(),
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Deserialize a schema.

        Args:
            stored: A mapping that contains the keys of `to_stored`. Other keys are ignored.

        Returns:
            The schema.
        """
        modality = MODALITIES[stored["kind"]]
        fields = dict(stored["units"] or {"values": "pixels", "dtype": "uint8" if stored["eight_bit"] else "float32"})
        transform_classes = {subclass.name: subclass for subclass in map(resolve_name, modality.transforms)}
        transform = transform_classes[fields.pop("values")](**fields)
        return cls(modality, tuple(stored["shape"]), transform, PreprocessingConfig(**stored["conventions"] or {}))
