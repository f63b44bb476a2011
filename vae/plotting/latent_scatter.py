"""A 2D scatter plot of posterior means."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vae.plotting.fonts import FontSelector
from vae.support.files import atomic_write

_MAX_LEGEND_ENTRIES = 20


def _project_to_2d(means: Tensor, labels: Sequence[str] | None) -> tuple[Tensor, list[str]]:
    """Return `means` projected to 2D, and the two axis labels.

    Without labels this is PCA. With labels it uses the between-class scatter, which is more informative, because a
    VAE's latents have about the same variance in all directions.
    """
    if means.shape[1] <= 2:
        return torch.nn.functional.pad(means, (0, 2 - means.shape[1])), ["z0", "z1"]
    centered, axis_name = (means - means.mean(0)).double(), "principal component"
    scatter_matrix = centered.T @ centered
    if labels and len(set(labels)) > 1:
        class_indices = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
        class_sums = centered.new_zeros(int(class_indices.max()) + 1, centered.shape[1]).index_add_(
            0, class_indices, centered
        )
        between_class_scatter = class_sums.T @ (class_sums / class_indices.bincount()[:, None])
        scatter_matrix, axis_name = between_class_scatter + scatter_matrix / 1000, "axis of the class means"
    top_eigenvectors = torch.linalg.eigh(scatter_matrix).eigenvectors[:, [-1, -2]]
    return centered @ top_eigenvectors, [f"first {axis_name}", f"second {axis_name}"]


def save_scatter(means: Tensor, labels: Sequence[str] | None, path: Path) -> None:
    """Save a PNG scatter plot of the posterior `means` (N, z_dim), colored by `labels`."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    points, axis_labels = _project_to_2d(means, labels)
    classes = sorted(set(labels or []), key=lambda label: (len(label), label) if label.isdecimal() else (99, label))
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20" if len(classes) <= 20 else "turbo"]
    colors = {
        name: palette(index if len(classes) <= 20 else index / len(classes)) for index, name in enumerate(classes)
    }
    figure = Figure(figsize=(7.5, 6), dpi=150, layout="constrained")
    axes = figure.subplots()
    marker_size = min(30, max(4, 30_000 / len(points)))
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=marker_size,
        c=[colors[label] for label in labels] if labels else None,
        alpha=0.7,
        linewidths=0,
    )
    axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
    axes.set_title(f"Posterior means of {len(points):,} items", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    if 0 < len(classes) <= _MAX_LEGEND_ENTRIES:
        fonts = FontSelector(classes)
        handles = [axes.scatter([], [], s=40, color=color) for color in colors.values()]
        for text in figure.legend(handles, classes, loc="outside right center", frameon=False).get_texts():
            label, font = fonts.select_font(text.get_text(), size=10)
            text.set(text=label, font=Path(str(font.path)), parse_math=False)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="png")
