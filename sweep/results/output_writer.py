"""The object that writes the output files of the commands `generate`, `score` and `export`."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sweep.results.output_paths import get_file_list_path, guard_output_path, validate_suffix
from sweep.results.scores import write_scores
from sweep.spec.loader import SpecSource
from sweep.store.data_migrations import get_preprocessing
from sweep.store.inputs import load_sweep_data
from sweep.store.model_migrations import add_missing_calibration_scores
from sweep.store.sweep import Sweep
from sweep.store.workspace import list_sweep_directories, open_valid_sweeps
from vae.data.modality import Modality
from vae.data.options import PATH_OPTIONS, DataOptions
from vae.data.sparse import Items
from vae.errors import InputError
from vae.inference.batches import as_floats, as_tensor, compute_posteriors, iter_reconstructions
from vae.inference.inputs import InferenceInputs, open_inputs, read_latents
from vae.inference.trained_model import Vae
from vae.plotting import latent_space
from vae.plotting.error_maps import save_error_maps
from vae.plotting.latent_scatter import save_scatter
from vae.plotting.output_files import TABLE_SUFFIXES, write_grid, write_items, write_reconstructions
from vae.support.files import StrPath, atomic_write, write_array

log = logging.getLogger(__name__)
_MAX_STEPS = 100
_DEFAULT_ITEM_COUNT = 64
_DEFAULT_SCATTER_COUNT = 20_000
_TRAVERSAL_REFERENCE_COUNT = 2000  # items that determine which latents are active


@dataclass(frozen=True)
class OutputWriter:
    """Writes a trained model's output to files. `Results.generator` and `open_generator` return one.

    Input items are preprocessed like the training data. An output path is invalid if its format does not suit the
    output, or if it would overwrite or add to an input or the data of a sweep. Only a model that was opened through
    its sweep has validation items.
    """

    model: Vae
    """The model that produces the output."""
    sweep: Sweep | None = None
    """The sweep that trained `model`, or None if it was loaded from a URI."""
    seed: int = 0
    """The random seed for sampling, and for selecting validation items."""
    data_overrides: Sequence[str] = ()
    """Overrides of the `data` options for reading input items, such as `data.range=[0, 1]`."""
    origin: str = "a model"
    """A description of where `model` came from, for messages."""
    workspace: StrPath = "."
    """The workspace whose sweeps' data is protected from being overwritten, if `sweep` is None."""

    def samples(
        self,
        out: StrPath,
        count: int = _DEFAULT_ITEM_COUNT,
        temperature: float | None = None,
        label: str | int | None = None,
    ) -> str:
        """Write generated items. By default, their latents are sampled from the model's latent sampler.

        Args:
            out: The output path: a `.png`, `.npy`, `.csv`, `.tsv` or `.parquet` file, or a new or empty directory.
            count: The number of items.
            temperature: If set, sample the prior instead, with its standard deviations multiplied by this value.
            label: If set, generate items of this class.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` is invalid, or if `label` is unknown or is combined with `temperature`.
        """
        with self._guard_output_path(out):
            if label is not None and self.sweep and not self.model.class_samplers:
                self.model.fit_class_samplers(load_sweep_data(self.sweep))
            self.model.select_sampler(temperature, label)  # validates the arguments before anything is written
            chunks = self.model.sample_in_chunks(count, self.seed, temperature, label)
            self._write_items(chunks, count, out)
        return f"{count:,} {self._modality.plural}" + ("" if label is None else f" of the class {label}")

    def reconstructions(self, out: StrPath, count: int | None = None, images: StrPath | None = None) -> str:
        """Write items, each with its reconstruction on the right.

        For data other than pixels, only a `.png` includes the original items.

        Args:
            out: The output path: a `.png`, `.npy`, `.csv`, `.tsv` or `.parquet` file, or a new or empty directory.
            count: The number of items. The default is at most 64.
            images: A file or directory, whose first items are used. The default is random validation items.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` is invalid, if the items cannot be read, or if `count` exceeds the validation set.
        """
        with self._guard_output_path(out, images):
            if images is not None:
                items = self._read_first_items(images, count or _DEFAULT_ITEM_COUNT)[0]
            else:
                validation_items = self._load_validation_items()
                if (count or 0) > len(validation_items):
                    raise InputError(
                        f"cannot reconstruct {count:,} {self._modality.plural}: "
                        f"the validation set has only {len(validation_items):,}"
                    )
                indices = np.random.default_rng(self.seed).permutation(len(validation_items))
                items = validation_items[indices[: count or _DEFAULT_ITEM_COUNT]]
            pairs = (
                (x.cpu().numpy(), reconstruction.cpu().numpy())
                for x, reconstruction in iter_reconstructions(self.model.module, items)
            )
            write_reconstructions(pairs, len(items), out, self.model.schema)
        return f"{len(items):,} reconstructions"

    def interpolation(self, out: StrPath, start: StrPath | int, end: StrPath | int, steps: int = 10) -> str:
        """Write the decoded linear interpolation between the latents of two items.

        Args:
            out: The output path: a `.png`, `.npy`, `.csv`, `.tsv` or `.parquet` file, or a new or empty directory.
            start: The first item: a file with one item, or the index of a validation item.
            end: The last item, as for `start`.
            steps: The number of decoded points, including both ends, from 2 to 100.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` or `steps` is invalid, or if `start` or `end` is not exactly one item.
        """
        with self._guard_output_path(out, start, end):
            endpoints = torch.cat([self._load_item(start), self._load_item(end)])
            items = latent_space.decode_interpolation(self.model, endpoints, _validate_step_count(steps))
            if _is_png_path(out):
                tiles = latent_space.upscale_images(latent_space.render_tensor_tiles(self.model, items), 100)
                write_grid([tiles.numpy()], steps, Path(out).expanduser(), columns=steps)
            else:
                self._write_items([items], steps, out)
        return f"an interpolation in {steps} steps"

    def traversal(self, out: StrPath, image: StrPath | int | None = None, steps: int | None = None) -> str:
        """Write a latent traversal: each active latent of one item is varied separately, in order of decreasing KL.

        Args:
            out: A `.png` file, or a `.gif` file for an animation.
            image: A file with one item, or the index of a validation item. The default is a random validation item,
                or a generated item if the model has no validation items.
            steps: The number of values per latent, from 2 to 100. The default is 11, or 21 for a `.gif`.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` or `steps` is invalid, if `image` is not exactly one item, or if no latent is active.
        """
        with self._guard_output_path(out, image):
            path = validate_suffix(out, ".png", ".gif")
            is_animated = path.suffix.lower() == ".gif"
            reference_items = (
                self._load_validation_items()[:_TRAVERSAL_REFERENCE_COUNT]
                if self.sweep
                else self.model.sample(_TRAVERSAL_REFERENCE_COUNT, 0)
            )
            random_index = np.random.default_rng(self.seed).integers(len(reference_items))
            item = reference_items[[random_index]] if image is None else self._load_item(image)
            step_count = _validate_step_count(steps or (21 if is_animated else 11))
            traversal = latent_space.Traversal.from_model(self.model, item, reference_items, step_count)
            (traversal.save_gif if is_animated else traversal.save_png)(path)
        return f"traversals of {len(traversal.latent_indices)} active latents"

    def manifold(self, out: StrPath, side: int = 20) -> str:
        """Write the decoded grid of a two-dimensional latent space.

        Args:
            out: The output path: a `.png`, `.npy`, `.csv`, `.tsv` or `.parquet` file, or a new or empty directory.
            side: The number of grid points along each axis, from 2 to 100.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` or `side` is invalid, or if the model's `z_dim` is not 2.
        """
        with self._guard_output_path(out):
            items = latent_space.decode_manifold(self.model, _validate_step_count(side))
            self._write_items([items], side * side, out, column_count=side)
        return f"a manifold of {side} by {side} {self._modality.plural}"

    def scatter(self, out: StrPath, count: int | None = None, images: StrPath | None = None) -> str:
        """Write a scatter plot of the items' posterior means, projected to two dimensions and colored by label.

        Args:
            out: A `.png` file.
            count: The maximum number of items. The default is 20,000.
            images: A file or directory with the items. The default is the validation set.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` is invalid, or if the items cannot be read.
        """
        with self._guard_output_path(out, images):
            path, count = validate_suffix(out, ".png"), count or _DEFAULT_SCATTER_COUNT
            if images is not None:
                items, labels = self._read_first_items(images, count)
            else:
                items = self._load_validation_items()[:count]
                assert self.sweep
                data = load_sweep_data(self.sweep)
                labels = [data.classes[label] for label in data.labels.get("validation", np.empty(0, int))[:count]]
            save_scatter(compute_posteriors(self.model.module, items).mu, labels or None, path)
        return f"the latents of {len(items):,} {self._modality.plural}"

    def encode(self, out: StrPath, images: StrPath) -> str:
        """Write the items' posterior means, as an array of shape (N, z_dim).

        Args:
            out: An `.npy` file. If `images` is a directory, `OUT.txt` is also written, with each row's source file.
            images: A file or directory with the items.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` is invalid, or if the items cannot be read.
        """
        with self._guard_output_path(out, images):
            path = validate_suffix(out, ".npy")
            with self._open_inputs(images) as inputs:
                means = (compute_posteriors(self.model.module, chunk).mu.numpy() for chunk in inputs.iter_chunks())
                write_array(means, len(inputs), path)
        if Path(images).expanduser().is_dir() and (source_paths := inputs.get_file_paths()):
            with atomic_write(get_file_list_path(path)) as temporary_path:
                lines = (os.fsencode(os.path.relpath(source_path)) + b"\n" for source_path in source_paths)
                temporary_path.write_bytes(b"".join(lines))
        return f"the latents of {len(inputs):,} {self._modality.plural}"

    def decode(self, out: StrPath, latents: StrPath) -> str:
        """Write the decoded items for a file of latents.

        Args:
            out: The output path: a `.png`, `.npy`, `.csv`, `.tsv` or `.parquet` file, or a new or empty directory.
            latents: An `.npy` file of shape (N, z_dim).

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` is invalid, or if `latents` cannot be read or has another shape.
        """
        with self._guard_output_path(out, latents):
            z = read_latents(os.fspath(latents), self.model)
            chunks = (latent_space.decode_latents(self.model, batch) for batch in z.split(self.model.eval_batch_size))
            self._write_items(chunks, len(z), out)
        return f"{len(z):,} {self._modality.plural}"

    def imputed(self, out: StrPath, table: StrPath) -> str:
        """Write a copy of a table, with each missing value replaced by the model's most likely value.

        Args:
            out: A `.csv`, `.tsv` or `.parquet` file.
            table: The file with the missing values.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` is invalid, if `table` cannot be read, or if the model was not trained on a table.
        """
        from vae.inference.imputation import impute_file

        with self._guard_output_path(out, table):
            if not (table_path := Path(table).expanduser()).is_file():
                raise InputError(f"cannot impute {table_path}: there is no such file")
            path = validate_suffix(out, *TABLE_SUFFIXES)
            count = impute_file(self.model.module, self.model.schema, table_path, path, self._parse_data_options())
        return f"{table} with {count:,} imputed {'value' if count == 1 else 'values'}"

    def scores(self, out: StrPath, items: StrPath, errors: StrPath | None = None, worst: int = 12) -> str:
        """Write each item's -ELBO, its two terms, and its percentile among the validation items.

        Args:
            out: A `.csv` file, which gets one row per item.
            items: A file or directory with the items.
            errors: If set, a `.png` file for the reconstruction error maps of the items with the highest -ELBO.
            worst: The number of items in `errors`.

        Returns:
            A description of what was written.

        Raises:
            InputError: If `out` or `errors` is invalid, or if the items cannot be read.
        """
        with self._guard_output_path(out, items), self._guard_output_path(errors or out, items):
            path = validate_suffix(out, ".csv")
            plot_path = validate_suffix(errors, ".png") if errors else None
            if self.sweep:
                add_missing_calibration_scores(self.model, self.sweep)
            with self._open_inputs(items) as inputs:
                worst_items = write_scores(self.model, inputs, path, worst if plot_path else 0)
            if plot_path:
                save_error_maps(self.model, worst_items, plot_path)
        if self.model.calibration_scores is None:
            log.warning("This model has no stored validation scores, so the column percentile is empty.")
        return f"the scores of {len(inputs):,} {self._modality.plural}"

    def export(self, out: StrPath) -> str:
        """Export the encoder and the decoder in ONNX and `torch.export` formats, which run without this package.

        Args:
            out: The output directory.

        Returns:
            The names of the written files, separated by commas.

        Raises:
            InputError: If `out` is a file.
            VaeError: If torch cannot export a custom network.
        """
        from vae.inference.export import export

        return ", ".join(path.name for path in export(self.model, out))

    @property
    def _modality(self) -> Modality:
        return self.model.schema.modality

    def _write_items(self, chunks: Iterable[Tensor], count: int, out: StrPath, column_count: int | None = None) -> None:
        write_items((chunk.cpu().numpy() for chunk in chunks), count, out, self.model.schema, column_count)

    def _parse_data_options(self) -> DataOptions:
        overrides = [f"data.{override.removeprefix('data.')}" for override in self.data_overrides]
        return SpecSource.from_dict({"data": {}}, overrides).parse().data

    def _guard_output_path(self, out: StrPath, *inputs: StrPath | int | None) -> AbstractContextManager[None]:
        input_paths = [Path(source).expanduser() for source in inputs if isinstance(source, str | os.PathLike)]
        sweeps, _ = open_valid_sweeps(list_sweep_directories(self.sweep.workspace if self.sweep else self.workspace))
        sources = {Path(getattr(sweep.spec.data, option) or "") for sweep in sweeps for option in PATH_OPTIONS}
        # A source that is not an absolute path is a name, such as that of a built-in dataset.
        return guard_output_path(out, input_paths, training_paths=filter(Path.is_absolute, sources))

    @contextmanager
    def _open_inputs(self, path: StrPath, max_count: int | None = None) -> Iterator[InferenceInputs]:
        """Open the items at `path` with the training data's options, except for `data_overrides`."""
        model = self.model.with_preprocessing(get_preprocessing(self.sweep)) if self.sweep else self.model
        with open_inputs(os.fspath(path), model, self._parse_data_options().model_dump(), max_count) as inputs:
            for note in inputs.dataset.notes:
                log.info(f"{path}: {note}")
            yield inputs

    def _read_first_items(self, path: StrPath, count: int) -> tuple[Items, Sequence[str]]:
        """Return the first `count` items at `path`, and their labels if they have any."""
        with self._open_inputs(path, count) as inputs:
            return inputs.read_first(count), (inputs.get_labels() or [])[:count]

    def _load_item(self, path_or_index: StrPath | int) -> Tensor:
        """Load a batch of one item, from a file or by its index in the validation set."""
        text, noun = str(path_or_index), self._modality.noun
        if isinstance(path_or_index, int) or (text.isdecimal() and not Path(path_or_index).exists()):
            validation_items, index = self._load_validation_items(), int(text)
            if not 0 <= index < len(validation_items):
                raise InputError(
                    f"the index of a validation {noun} must be from 0 to {len(validation_items) - 1}, got {index}"
                )
            items = validation_items[[index]]
        else:
            items = self._read_first_items(path_or_index, 2)[0]
            if len(items) > 1:
                raise InputError(f"{path_or_index} contains several {self._modality.plural}, expected exactly one")
        return as_floats(as_tensor(items), self.model.schema.transform)

    def _load_validation_items(self) -> Items:
        if self.sweep is None:
            raise InputError("a model that is loaded from a URI has no validation items. Pass input files instead.")
        return load_sweep_data(self.sweep).validation


def _is_png_path(path: StrPath) -> bool:
    return str(path).lower().endswith(".png")


def _validate_step_count(count: int) -> int:
    if not 2 <= count <= _MAX_STEPS:
        raise InputError(f"the number of steps (-n) must be from 2 to {_MAX_STEPS}, got {count:,}")
    return count
