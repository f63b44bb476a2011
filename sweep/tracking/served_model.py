"""The pyfunc model that is registered. MLflow stores this file as source and runs it on loading, so nothing is pickled.

A stored copy may run against a later version of `vae`. Use only its documented API, and the names that it keeps for
stored models: `vae.custom_network.Named`, and `chunk`, `kind` and `units` of `Vae`.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

import vae
from vae.errors import InputError

MAX_ITEMS = 10_000
_REQUEST_COLUMNS = ("n", "encode", "decode", "score")
_MAX_PIXEL_VALUE = 16  # an outlier may exceed 1, but values above this indicate unscaled 8-bit pixels


class VaePyfuncModel(PythonModel):
    """An MLflow model that samples, encodes, decodes or scores, depending on which column a request has.

    - `n`: the number of samples. The row may also have `seed`, and `temperature` or `label`.
    - `encode`, `score`: one item per row, as `Vae.encode` takes it. A table's item is a mapping from column to value.
    - `decode`: one latent vector per row.

    The response is an array. It is a DataFrame for `score`, and for the samples and decoded latents of a table.
    """

    def load_context(self, context: PythonModelContext) -> None:
        """Store the artifact paths and the network reference for `model`."""
        self.artifact_paths, self.network = context.artifacts, context.model_config["network"]

    @cached_property
    def model(self) -> "vae.Vae":
        """The VAE. It is loaded lazily, because saving also calls `load_context` and should not import torch."""
        from vae.custom_network import Named

        code_directory = Path(self.artifact_paths.get("code", ""))
        return vae.load(self.artifact_paths["checkpoint"], Named(self.network, code_directory))

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> Any:
        """Return the response to the request `model_input`, or raise `MlflowException` if it is invalid."""
        try:
            columns = [name for name in _REQUEST_COLUMNS if name in model_input]
            if len(columns) != 1:
                raise InputError(f"a request must have exactly one of the columns {_REQUEST_COLUMNS}, got {columns}")
            if columns == ["n"]:
                return self._generate_samples(model_input)
            return self._run_operation(columns[0], model_input[columns[0]])
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _generate_samples(self, request: pd.DataFrame) -> Any:
        sample_counts = request["n"]
        if not (sample_counts.notna().all() and sample_counts.min() >= 1 and sample_counts.sum() <= MAX_ITEMS):
            raise InputError(f"n must be at least 1 in every row, and at most {MAX_ITEMS:,} in total")
        sample_arguments = [_parse_sample_request(row) for row in request.to_dict("records")]
        return self._create_response([self.model.sample(*arguments) for arguments in sample_arguments])

    def _create_response(self, batches: list[Any]) -> Any:
        import torch

        items = torch.cat(batches)
        if self.model.kind.name != "table":
            return items.numpy()
        table = self.model.table_of(items)
        return table.astype(object).where(table.notna(), None)  # JSON has no NaN

    def _run_operation(self, operation: str, rows: pd.Series) -> Any:
        """Apply `operation`, which is `encode`, `decode` or `score`, to `rows`."""
        import torch

        if len(rows) > MAX_ITEMS:
            raise InputError(f"{operation} must have at most {MAX_ITEMS:,} rows, got {len(rows):,}")
        if operation != "decode" and all(isinstance(row, dict) for row in rows):
            inputs = self.model.items_of(pd.DataFrame(rows.tolist()))
        elif operation != "decode" and self.model.kind.name == "table":
            raise InputError(f"each row of {operation} must be a mapping from column name to value")
        else:
            inputs = torch.from_numpy(self._parse_array(operation, rows))
        if operation == "score":
            return pd.DataFrame({name: values.numpy() for name, values in self.model.scores(inputs)._asdict().items()})
        with torch.inference_mode():
            batches = inputs.split(self.model.chunk)
            if operation == "decode":
                return self._create_response([self.model.decode(z) for z in batches])
            return np.concatenate([self.model.encode(x).mu for x in batches])

    def _parse_array(self, operation: str, rows: pd.Series) -> Any:
        expected_shape = (self.model.settings.z_dim,) if operation == "decode" else self.model.shape
        try:
            array = np.array(rows.tolist(), np.float32)
        except (TypeError, ValueError):
            array = np.empty(0, np.float32)
        if array.shape[1:] != expected_shape or not np.isfinite(array).all():
            raise InputError(f"each row of {operation} must be an array of finite numbers of shape {expected_shape}")
        has_pixels = operation != "decode" and self.model.units is None
        if has_pixels and np.median(array.reshape(len(array), -1).max(1)) > _MAX_PIXEL_VALUE:
            raise InputError(
                f"{operation} expects values from 0 to 1, got up to {array.max():g}. Divide 8-bit pixel values by 255."
            )
        return array


def _parse_sample_request(row: dict[str, Any]) -> tuple[int, int | None, float | None, Any]:
    """Return the positional arguments of `Vae.sample` for one request row."""
    count, seed, temperature, label = (_parse_cell(row.get(name)) for name in ("n", "seed", "temperature", "label"))
    if seed is not None and not (type(seed) is int and -(2**63) <= seed < 2**64):
        raise InputError(f"seed must be a 64-bit integer, and at most 2^53 if some rows have no seed, got {seed!r}")
    return count, seed, temperature, label


def _parse_cell(cell: Any) -> Any:
    """Convert `cell` to a Python value, or to None if it is missing.

    An integer column with a missing value arrives as floats. Those above 2^53 may be rounded, so they stay floats.
    """
    cell = cell.item() if isinstance(cell, np.generic | np.ndarray) and cell.size == 1 else cell
    if pd.isna(cell) is True:
        return None
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53 else cell


set_model(VaePyfuncModel())
