"""The `FeatureTransform` of real-valued measurements."""

from collections.abc import Iterable
from typing import Self, override

import numpy as np

from vae.data.transform import FeatureTransform, Rows

_STATISTICS = (np.mean, np.var, np.min, np.max)
_MAX_DISPLAY_DEVIATIONS = 4  # standard deviations, so that a few outliers do not darken a plot


class ContinuousTransform(FeatureTransform):
    """Stores statistics of each channel, or of each feature of a vector.

    Items stay in their original units, and the likelihood standardizes them.

    Attributes:
        centres: The means.
        scales: The standard deviations. A constant channel gets the median of the others.
        lows: The lower bounds.
        highs: The upper bounds.
        min_count: If it is above 1, each bound is a mean of this many values near the extreme, because the extreme
            itself would reveal one item's value.
    """

    name, likelihood = "measurements", "gaussian"

    centres: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    lows: tuple[float, ...] = ()
    highs: tuple[float, ...] = ()
    min_count: int = 1

    @override
    def fit(self, train: Iterable[Rows]) -> Self:
        chunk_statistics, extremes = [], list[Rows]()
        for chunk in train:
            by_channel = np.moveaxis(chunk, 1, 0).reshape(chunk.shape[1], -1).astype(np.float64)
            chunk_statistics.append(
                [np.full(len(by_channel), len(chunk)), *(statistic(by_channel, 1) for statistic in _STATISTICS)]
            )
            if self.min_count > 1:
                extremes = [_keep_extremes(np.hstack([*extremes, by_channel]), 2 * self.min_count)]
        counts, means, variances, lows, highs = np.stack(chunk_statistics, 1)
        centers = np.average(means, 0, counts)
        deviations = np.sqrt(np.average(variances + (means - centers) ** 2, 0, counts))
        is_varying = highs.max(0) > lows.min(0)
        scales = np.where(is_varying, deviations, np.median(deviations[is_varying]) if is_varying.any() else 1)
        fields = {"centres": centers, "scales": scales, "lows": lows.min(0), "highs": highs.max(0)}
        if extremes:
            margin = min(self.min_count, extremes[0].shape[1] // 4)
            inner = slice(max(0, margin - 1), margin - 1 + self.min_count)
            fields |= {"lows": extremes[0][:, inner].mean(1), "highs": extremes[0][:, ::-1][:, inner].mean(1)}
        return self.model_copy(update={name: tuple(values.tolist()) for name, values in fields.items()})

    @override
    def scale_for_display(self, items: Rows) -> Rows:
        centers, scales, lows, highs = (
            np.reshape(values, (-1, *[1] * (items.ndim - 2)))
            for values in (self.centres, self.scales, self.lows, self.highs)
        )
        lows = np.maximum(lows, centers - _MAX_DISPLAY_DEVIATIONS * scales)
        highs = np.minimum(highs, centers + _MAX_DISPLAY_DEVIATIONS * scales)
        return np.asarray((items - lows) / np.where(highs > lows, highs - lows, scales), np.float32).clip(0, 1)


def _keep_extremes(by_channel: Rows, count: int) -> Rows:
    """Return the `count` smallest and the `count` largest values of each channel, sorted."""
    return np.delete(np.sort(by_channel, axis=1), slice(count, -count), axis=1)
