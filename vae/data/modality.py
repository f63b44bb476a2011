"""The registry of modalities. Their packages are imported on demand, so this module needs only the standard library."""

from dataclasses import KW_ONLY, dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Modality:
    """A type of item.

    Attributes:
        name: The value of `data.kind`.
        noun: The word for one item in messages.
        axes: The axis names of one item.
        reader: The `module:function` that takes `(arrays, modality, request)` and returns a `RawDataset`.
        transforms: The `module:class` of each `FeatureTransform` that `reader` can return.
        supports_augmentation: Whether `augment` applies.
        supports_batches: Whether `data.batch` applies.
        is_sparse: Whether prepared items are stored as a sparse matrix.
        requires_dataframe: Whether items are an internal encoding, so that users pass and receive DataFrames.
    """

    name: str
    noun: str
    axes: tuple[str, ...]
    reader: str
    transforms: tuple[str, ...]
    _: KW_ONLY
    supports_augmentation: bool = False
    supports_batches: bool = False
    is_sparse: bool = False
    requires_dataframe: bool = False

    @property
    def plural(self) -> str:
        """The plural of `noun`."""
        return f"{self.noun}s"

    @property
    def spatial_axis_count(self) -> int:
        """The number of axes that a network can convolve over."""
        return len(self.axes) - 1

    @property
    def is_flat(self) -> bool:
        """Whether an item is a row of unordered features."""
        return self.spatial_axis_count == 0


_CONTINUOUS = "vae.data.continuous.transform:ContinuousTransform"

IMAGE = Modality(
    "image",
    "image",
    ("C", "H", "W"),
    "vae.data.image.array_reader:read_images",
    ("vae.data.image.transform:PixelTransform", _CONTINUOUS),
    supports_augmentation=True,
)
VECTOR = Modality("vector", "vector", ("F",), "vae.data.continuous.reader:read_vectors", (_CONTINUOUS,))
SIGNAL = Modality("signal", "signal", ("C", "T"), "vae.data.continuous.reader:read_signals", (_CONTINUOUS,))
VOLUME = Modality("volume", "volume", ("C", "D", "H", "W"), "vae.data.continuous.reader:read_grids", (_CONTINUOUS,))
TABLE = Modality(
    "table",
    "row",
    ("F",),
    "vae.data.tabular.reader:read_arrays_as_table",
    ("vae.data.tabular.transform:TabularTransform",),
    requires_dataframe=True,
)
COUNTS = Modality(
    "counts",
    "row",
    ("F",),
    "vae.data.counts.reader:read_counts",
    ("vae.data.counts.transform:CountsTransform",),
    supports_batches=True,
    is_sparse=True,
)
MODALITIES = {modality.name: modality for modality in [IMAGE, VECTOR, SIGNAL, VOLUME, TABLE, COUNTS]}
