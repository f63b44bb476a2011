"""The arguments of one read of a source."""

from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from vae.data.options import DataOptions
from vae.data.preprocessing import PreprocessingConfig
from vae.data.schema import DataSchema


@dataclass(frozen=True)
class ReadRequest:
    """How to read a source.

    Attributes:
        options: The user's options.
        scratch_directory: A directory for temporary files, which exists until the items have been read.
        schema: The schema of the trained model that the items are for, if any.
        max_count: The number of items after which a source may stop.
        is_for_training: If false, every row of a table is kept, so that results align with the input.
    """

    options: DataOptions
    scratch_directory: Path
    schema: DataSchema | None = None
    max_count: int | None = None
    is_for_training: bool = True

    @classmethod
    def for_schema(
        cls, schema: DataSchema, options: DataOptions, scratch_directory: Path, max_count: int | None = None
    ) -> Self:
        """Create a request that reads an inference input as the training items were read.

        Args:
            schema: The trained model's schema.
            options: The user's options. Those that `schema` determines are overridden.
            scratch_directory: A directory for temporary files.
            max_count: The number of items after which a source may stop.

        Returns:
            The request.
        """
        request = cls(options, scratch_directory, schema, max_count, is_for_training=False)
        return request.with_options(**schema.transform.get_option_overrides(schema.shape))

    def with_options(self, **overrides: Any) -> Self:
        """Return a copy in which `overrides` replace fields of `options`, without validation."""
        return replace(self, options=self.options.model_copy(update=overrides))

    def get_batch_key(self, names: Container[str]) -> str | None:
        """Return the trained model's batch key if it is among a source's `names`, and otherwise `data.batch`."""
        key = self.schema.transform.batch_key if self.schema else None
        return key if key is not None and key in names else self.options.batch

    @property
    def modality_name(self) -> str:
        """The trained model's modality, or else `data.kind`, which may be `auto`."""
        return self.schema.modality.name if self.schema else self.options.kind

    @property
    def trained_preprocessing(self) -> PreprocessingConfig | None:
        """The trained model's preprocessing, if there is a model."""
        return self.schema.preprocessing if self.schema else None

    @property
    def trained_key(self) -> str | None:
        """The array or layer that the trained model's items came from, if it is known."""
        key = self.trained_preprocessing.reader_options.get("key") if self.trained_preprocessing else None
        return None if key is None else str(key)

    @property
    def fit_mode(self) -> str:
        """How to resize images of another aspect ratio: `data.fit`, or else as in training, or else `crop`."""
        if self.options.fit != "auto":
            return self.options.fit
        return (self.trained_preprocessing or PreprocessingConfig()).fit

    @property
    def background(self) -> str | None:
        """The color behind transparent pixels: `data.background`, or else that of training. None if it is undecided."""
        if self.options.background != "auto":
            return self.options.background
        return (self.trained_preprocessing or PreprocessingConfig()).background

    def get_background_to_store(self, was_used: bool) -> str | None:
        """Return the value of `PreprocessingConfig.background`. White, the default, is stored only if `was_used`."""
        return self.background if was_used or self.background != "white" else None
