"""Conversion between DataFrames and item tensors."""

import pandas as pd
import torch
from torch import Tensor

from vae.data.in_memory import to_items
from vae.data.schema import DataSchema
from vae.data.tabular.writer import to_dataframe
from vae.errors import InputError


def transform_table(table: pd.DataFrame, schema: DataSchema) -> Tensor:
    """Convert a DataFrame, an AnnData or a sparse matrix to items. Raise InputError if it does not match `schema`."""
    return torch.from_numpy(to_items(table, schema))


def inverse_transform_items(items: Tensor, schema: DataSchema) -> pd.DataFrame:
    """Convert items to a DataFrame with the training table's columns. Raise InputError if the items are not flat."""
    if not schema.modality.is_flat:
        raise InputError(
            f"table_of requires a model of flat rows, but this model was trained on {schema.modality.plural}"
        )
    return to_dataframe(items.detach().cpu().numpy(), schema)
