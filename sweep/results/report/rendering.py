"""Template rendering, and the reading of a trial's images, for both HTML pages."""

import base64
import io
import time
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from sweep.results.formatting import format_command, format_epochs, format_generate_command, format_setting
from sweep.results.report.charts import create_association_chart, has_clamped_markers
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_files import RECONSTRUCTIONS_FILE, SAMPLES_FILE
from vae.evaluation.metrics import format_metric
from vae.plotting.grids import crop_grid
from vae.plotting.table_summary import TableSummary, read_summary
from vae.support.files import atomic_write

_MAX_IMAGE_SIDE_PIXELS = 560  # limits the page's file size


def write_page(template_name: str, context: dict[str, Any], path: Path) -> None:
    """Render a Jinja template of this package to `path`, as a self-contained page that embeds plotly.js."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "format_setting": format_setting,
        "format_metric": format_metric,
        "format_epochs": format_epochs,
        "format_timestamp": _format_timestamp,
    }
    environment.globals |= {
        "format_command": format_command,
        "format_generate_command": format_generate_command,
        "has_clamped_markers": has_clamped_markers,
        "create_association_chart": create_association_chart,
    }
    plotly_source = files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8")
    html = environment.get_template(template_name).render(context, plotly_source=plotly_source, now=time.time())
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def _format_timestamp(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(unix_seconds))


def read_table_summary(sweep: Sweep, trial: Trial) -> TableSummary | None:
    """Return the histograms and associations that the trial's `samples.png` embeds, or None if it has none."""
    with suppress(OSError), sweep.get_trial_files(trial).open_for_read(SAMPLES_FILE) as file, Image.open(file) as image:
        return read_summary(image)
    return None


def read_trial_images(sweep: Sweep, trial: Trial, grid_side: int | None = None) -> dict[str, str]:
    """Read a trial's images of samples and of reconstructions, omitting any that cannot be read.

    Args:
        sweep: The sweep that contains the trial.
        trial: The trial.
        grid_side: If set, each grid is cropped to this many rows and columns, and an overview plot is omitted.

    Returns:
        Data URIs, under the keys "samples" and "reconstructions".
    """
    trial_files = sweep.get_trial_files(trial)
    data_uris = {}
    for name in (SAMPLES_FILE, RECONSTRUCTIONS_FILE):
        is_overview_plot = name == SAMPLES_FILE and sweep.modality.is_flat
        if is_overview_plot and grid_side:
            continue
        with suppress(OSError), trial_files.open_for_read(name) as file, Image.open(file) as stored_image:
            if read_summary(stored_image):  # the page renders the summary as HTML instead
                continue
            image: Image.Image = stored_image
            if grid_side:
                has_pairs = name == RECONSTRUCTIONS_FILE
                image = crop_grid(image, sweep.modality, sweep.metadata.item_shape, grid_side, has_pairs)
                max_side = _MAX_IMAGE_SIDE_PIXELS // 2
            else:
                max_side = _MAX_IMAGE_SIDE_PIXELS * (2 if is_overview_plot else 1)
            image.thumbnail((max_side, max_side))
            image.save(buffer := io.BytesIO(), "PNG")
            data_uris[Path(name).stem] = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return data_uris
