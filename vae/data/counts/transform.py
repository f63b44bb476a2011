"""The `FeatureTransform` of count data."""

from collections.abc import Iterable, Sequence
from typing import Self, override

import numpy as np

from vae.data.modality import Shape
from vae.data.transform import FeatureTransform, Rows

_QUANTILE_COUNT = 21
_DISPLAYED_FEATURE_COUNT = 30


class CountsTransform(FeatureTransform):
    """Stores the distribution of library sizes (row totals) in each batch. The counts themselves are unchanged.

    If there are batches, the last value of an item is its batch index, or -1 for an unknown batch.

    Attributes:
        features: The number of features.
        batch: The name of the column or array that holds each row's batch.
        batches: The batch names.
        batch_sizes: The number of training rows in each batch.
        log_totals: Quantiles of the log library size in each batch.
        most_varied: The indices of the features whose square roots have the highest variance, in descending order.
    """

    name, likelihood, is_discrete = "counts", "negative_binomial", True

    features: int
    batch: str | None = None

    batches: tuple[str, ...] = ()
    batch_sizes: tuple[int, ...] = ()
    log_totals: tuple[tuple[float, ...], ...] = ()

    most_varied: tuple[int, ...] = ()

    @property
    @override
    def batch_key(self) -> str | None:
        return self.batch

    @override
    def fit(self, train: Iterable[Rows]) -> Self:
        total_chunks, batch_chunks, sums = [], [], np.zeros((2, self.features))
        for chunk in train:
            counts = chunk[:, : self.features]
            total_chunks.append(np.log(counts.sum(1).clip(min=1)))
            batch_chunks.append(chunk[:, -1] if self.batches else np.zeros(len(chunk)))
            roots = np.sqrt(counts)
            sums += roots.sum(0), counts.sum(0)
        log_totals, batch_indices = np.concatenate(total_chunks), np.concatenate(batch_chunks)
        totals_by_batch = [log_totals[batch_indices == index] for index in range(max(1, len(self.batches)))]
        probabilities, variances = np.linspace(0, 1, _QUANTILE_COUNT), sums[1] - sums[0] ** 2 / len(log_totals)
        quantiles = (np.quantile(values if len(values) else log_totals, probabilities) for values in totals_by_batch)
        return self.model_copy(
            update={
                "batch_sizes": tuple(map(len, totals_by_batch)),
                "log_totals": tuple(tuple(values.tolist()) for values in quantiles),
                "most_varied": tuple(np.argsort(-variances, kind="stable")[:_DISPLAYED_FEATURE_COUNT].tolist()),
            }
        )

    @override
    def get_input_shape(self, shape: Shape) -> Shape:
        return (self.features + len(self.batches),)

    @override
    def scale_for_display(self, items: Rows) -> Rows:
        return np.asarray(np.log1p(items[:, self.most_varied]) / np.max(self.log_totals).clip(min=1)).clip(0, 1)

    @override
    def to_columns(self, items: Rows, names: Sequence[str]) -> dict[str, Rows]:
        columns = super().to_columns(items[:, : self.features], names)
        if self.batch:
            columns[self.batch] = np.array([*self.batches, None], object)[items[:, -1].astype(int)]
        return columns

    @override
    def to_array(self, items: Rows) -> Rows:
        return items[:, : self.features]

    @override
    def get_diagnostic_columns(self, items: Rows, names: Sequence[str]) -> dict[str, Rows]:
        counts, named_columns = items[:, : self.features], list(self.to_columns(items, names).items())
        columns = {"log total": np.log1p(counts.sum(1)), "features above 0": (counts > 0).sum(1).astype(float)}
        return columns | {
            f"log {named_columns[index][0]}": np.log1p(named_columns[index][1]) for index in self.most_varied
        }
