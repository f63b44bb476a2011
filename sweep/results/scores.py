"""The CSV file that the command `score` writes."""

import csv
import heapq
import math
from pathlib import Path

from vae.data.sources.cell_text import escape_formula
from vae.inference.batches import as_floats, as_tensor
from vae.inference.inputs import InferenceInputs
from vae.inference.scoring import ItemScores
from vae.inference.trained_model import Vae
from vae.plotting.error_maps import ScoredItem
from vae.support.files import atomic_write


def write_scores(model: Vae, items: InferenceInputs, path: Path, worst_count: int) -> list[ScoredItem]:
    """Write one row of scores per item to the CSV file `path`, in bounded memory.

    Returns:
        The `worst_count` items with the highest -ELBO, highest first.
    """
    names = items.iter_names()
    worst_items: list[ScoredItem] = []
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["item", *ItemScores._fields])
        for chunk in items.iter_chunks():
            x = as_floats(as_tensor(chunk), model.schema.transform)
            scores, chunk_names = model.scores(x), [next(names) for _ in x]
            for name, *values in zip(chunk_names, *(column.tolist() for column in scores), strict=True):
                cells = ("" if math.isnan(value) else f"{value:.7g}" for value in values)
                writer.writerow([escape_formula(name), *cells])
            for index in scores.neg_elbo.topk(min(worst_count, len(x))).indices:
                worst_items.append(ScoredItem(str(chunk_names[index]), float(scores.neg_elbo[index]), x[index].clone()))
            worst_items = heapq.nlargest(worst_count, worst_items, key=lambda item: item.neg_elbo)
    return worst_items
