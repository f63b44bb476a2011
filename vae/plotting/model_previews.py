"""The two preview images that are saved with each model: samples and reconstructions."""

import numpy as np
from PIL.Image import Image

from vae.data.sparse import Items
from vae.inference.batches import iter_reconstructions
from vae.inference.trained_model import Vae
from vae.plotting.grids import render_grid, render_pair_tiles
from vae.plotting.table_overview import draw_overview
from vae.plotting.table_summary import summarize_table
from vae.plotting.tiles import render_item_tiles

_SAMPLE_COUNT, _PAIR_COUNT = 64, 32
_MIN_ROWS, _MAX_ROWS, _MAX_VALUES = 100, 2000, 500_000


def render_samples(model: Vae, validation_items: Items) -> Image:
    """Render a grid of samples. For flat rows, plot their distributions against those of `validation_items`."""
    if not model.schema.modality.is_flat:
        return render_grid(render_item_tiles(model.sample(_SAMPLE_COUNT, seed=0).cpu(), model.schema))
    row_count = min(_MAX_ROWS, max(_MIN_ROWS, _MAX_VALUES // model.shape[0]))
    transform, feature_names = model.schema.transform, model.schema.preprocessing.features
    real_rows, generated_rows = np.asarray(validation_items[:row_count]), model.sample(row_count, seed=0).cpu().numpy()
    real, generated = (transform.get_diagnostic_columns(rows, feature_names) for rows in (real_rows, generated_rows))
    return draw_overview(summarize_table(real, generated, transform.to_columns(real_rows[:1], feature_names)))


def render_reconstructions(model: Vae, validation_items: Items) -> Image:
    """Render a grid of the first `validation_items`, each next to its reconstruction."""
    originals, reconstructions = next(iter_reconstructions(model.module, validation_items[:_PAIR_COUNT]))
    return render_grid(render_pair_tiles(originals.cpu(), reconstructions.cpu(), model.schema))
