"""Imputation of a table's missing cells with a trained model."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from vae.data.in_memory import to_raw_table
from vae.data.options import DataOptions
from vae.data.request import ReadRequest
from vae.data.schema import DataSchema
from vae.data.sources.raw_table import RawTable
from vae.data.sources.table_file import load_raw_table
from vae.data.tabular.imputation import ImputedColumn, create_imputed_dataframe, get_imputation_writer
from vae.data.tabular.reader import create_inferrer_for_model, read_raw_columns
from vae.data.tabular.transform import TabularTransform
from vae.data.tabular.type_inference import ColumnTypeInferrer
from vae.errors import InputError
from vae.model.autoencoder import Autoencoder
from vae.model.likelihoods.tabular import TabularLikelihood
from vae.model.posterior import Posterior

_ANTITHETIC_PAIR_COUNT = 8


def impute_frame(module: Autoencoder, schema: DataSchema, table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of `table` with its missing cells imputed. See `Vae.impute`."""
    request = ReadRequest.for_schema(schema, DataOptions(), Path())
    return create_imputed_dataframe(table, *_impute_cells(module, schema, to_raw_table(table), request))


def impute_file(module: Autoencoder, schema: DataSchema, source: Path, output: Path, options: DataOptions) -> int:
    """Copy a table file, and impute its missing cells. All other cells, and unknown columns, are unchanged.

    Args:
        module: The trained autoencoder.
        schema: The schema of its training table.
        source: The file to read.
        output: The file to write.
        options: The options for reading `source`.

    Returns:
        The number of cells that were imputed.

    Raises:
        InputError: If the model was not trained on a table, or `source` does not match `schema`.
    """
    write_imputed_file = get_imputation_writer(source, output)
    request = ReadRequest.for_schema(schema, options, Path())
    column_types, imputed_columns = _impute_cells(module, schema, load_raw_table(source, request), request)
    write_imputed_file(source, column_types, imputed_columns, output)
    return sum(len(column.row_indices) for column in imputed_columns)


@torch.inference_mode()
def _impute_cells(
    module: Autoencoder, schema: DataSchema, table: RawTable, request: ReadRequest
) -> tuple[ColumnTypeInferrer, list[ImputedColumn]]:
    """Predict the missing cells of `table`. Return its parsed column types, and the predictions by column."""
    transform, likelihood = schema.transform, module.likelihood
    if not (isinstance(transform, TabularTransform) and isinstance(likelihood, TabularLikelihood)):
        raise InputError(
            f"imputation requires a model trained with data.kind='table', but this one is for {schema.modality.plural}"
        )
    column_types = create_inferrer_for_model(table, transform, request)
    raw_values = np.stack(read_raw_columns(column_types, transform), axis=1)
    indices = np.flatnonzero(np.isnan(raw_values).any(1))
    incomplete_rows = raw_values[indices]
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(_ANTITHETIC_PAIR_COUNT, module.settings.z_dim, generator=generator).to(module.device)
    predictions = [np.empty((0, len(transform.columns)))]
    batches = (
        torch.from_numpy(transform.transform(incomplete_rows)).split(module.eval_batch_size) if indices.size else ()
    )
    for x in batches:
        mu, logvar = module.encode(likelihood.mask_missing_cells(x.to(module.device)))
        z = Posterior(mu[:, None], logvar[:, None]).draw(torch.cat([noise, -noise]))  # (N, K, z_dim)
        params = module.decode_params(z.flatten(0, 1)).unflatten(0, z.shape[:2])
        predictions.append(likelihood.predict_cells(params).cpu().numpy())
    imputed_rows = transform.inverse_transform(np.concatenate(predictions), incomplete_rows)
    is_imputed = np.isnan(incomplete_rows) & ~np.isnan(imputed_rows)
    return column_types, [
        ImputedColumn(column, indices[mask], column.to_output_values(cells[mask]))
        for column, mask, cells in zip(transform.columns, is_imputed.T, imputed_rows.T, strict=True)
        if mask.any() and column.name in table.columns and (column.is_ordered or column.categories)
    ]
