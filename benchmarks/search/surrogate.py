"""Predicts a learning curve for any point of a task's space, from the recorded curves."""

import json
import warnings
from pathlib import Path

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from benchmarks.harness import Row
from sweep.spec.space import Choice, Point, Space

_TIMING_KEYS = ("epoch_seconds", "evaluation_seconds", "overhead_seconds")


def get_curves_path(task: str) -> Path:
    return Path(__file__).with_name("curves") / f"{task.replace(' ', '-')}.jsonl"


class Surrogate:
    """A Gaussian process, plus its residual at the nearest recorded point, so that it is as noisy as real curves."""

    def __init__(self, task: str, space: Space) -> None:
        self.space = space
        self.curves = list(map(json.loads, get_curves_path(task).read_text().splitlines()))
        self.features = np.array([self._encode_point(curve["point"]) for curve in self.curves])
        epoch_counts = np.array([len(curve["objective_values"]) for curve in self.curves])
        is_complete = epoch_counts == epoch_counts.max()
        complete_curves = [self.curves[index] for index in np.flatnonzero(is_complete)]
        features = self.features[is_complete]
        values = np.array([curve["objective_values"] for curve in complete_curves])
        best_values = values.min(1)
        self.lower_bound = 2 * best_values.min() - np.quantile(best_values, 0.5)
        log_values = np.log(values - self.lower_bound)
        self.value_model = _fit_gaussian_process(features, log_values, log_values[:, [2, 8, -1]])
        self.residuals = np.zeros((len(self.curves), epoch_counts.max()))
        self.residuals[is_complete] = log_values - self.value_model.predict(features)
        log_seconds = np.log([[curve[key] + 1e-4 for key in _TIMING_KEYS] for curve in complete_curves])
        self.timing_model = _fit_gaussian_process(features, log_seconds, log_seconds[:, 0])

    def _encode_point(self, point: Point) -> np.ndarray:
        features: list[float] = []
        for name, axis in self.space.swept.items():
            if not isinstance(axis, Choice):
                features.append(axis.normalize_value(float(point[name])))
            elif isinstance(axis[0], str):
                features += [0.5 * (value == point[name]) for value in axis.values]
            else:
                features.append(axis.index(point[name]) / (axis.size - 1))
        return np.array(features)

    def predict_curve(self, point: Point) -> Row:
        features = self._encode_point(point)
        nearest_index = int(np.square(self.features - features).sum(1).argmin())
        log_values = self.value_model.predict([features])[0]
        values = np.exp(log_values + self.residuals[nearest_index]) + self.lower_bound
        timings = dict(zip(_TIMING_KEYS, np.exp(self.timing_model.predict([features])[0]), strict=True))
        return {
            "objective_values": values[: len(self.curves[nearest_index]["objective_values"])].tolist(),
            "smoothed_values": np.exp(log_values) + self.lower_bound,
        } | timings


def _fit_gaussian_process(
    features: np.ndarray, targets: np.ndarray, kernel_targets: np.ndarray
) -> GaussianProcessRegressor:
    """Fit the kernel's hyperparameters to `kernel_targets` alone, and then condition on `targets`."""
    kernel = ConstantKernel() * Matern(np.ones(features.shape[1]), (0.1, 30), nu=2.5) + WhiteKernel(0.01, (1e-4, 1))
    with warnings.catch_warnings(action="ignore"):
        kernel = GaussianProcessRegressor(kernel, normalize_y=True).fit(features, kernel_targets).kernel_
    return GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True).fit(features, targets)
