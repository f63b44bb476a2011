"""Run the sides of each comparison in turn, and print the ratios. Use an otherwise idle machine."""

import argparse
import os
from pathlib import Path

from benchmarks import (
    ceiling,
    commands,
    data,
    defaults,
    disentangle,
    downstream,
    frontier,
    gpu,
    photos,
    rungs,
    sweeps,
    tables,
    training,
)
from benchmarks.search import compare
from vae.data.cache import get_download_directory
from vae.data.prepare import load_data

BENCHMARKS = {
    "epoch": training.benchmark_epoch,
    "quality": training.benchmark_time_to_target,
    "conv": training.benchmark_conv_network,
    "defaults": defaults.benchmark_optimizers,
    "photos": photos.benchmark_resnet,
    "sweep": sweeps.benchmark_mnist_sweep,
    "small-sweep": sweeps.benchmark_small_sweep,
    "search": compare.benchmark_simulated_search,
    "budget": compare.benchmark_budget,
    "search-live": compare.benchmark_live_search,
    "commands": commands.benchmark_commands,
    "rungs": rungs.benchmark_rank_correlation,
    "downstream-rungs": downstream.benchmark_rank_correlation,
    "disentangle": disentangle.benchmark_disentanglement,
    "downstream": downstream.benchmark_objectives,
    "labels": downstream.benchmark_conditional_samples,
    "adult": tables.benchmark_adult,
    "other-tables": tables.benchmark_unseen_tables,
    "odds": tables.benchmark_outlier_detection,
    "counts": tables.benchmark_counts,
    "sizes": tables.benchmark_table_sizes,
    "frontier": frontier.benchmark_frontier,
    "data": data.benchmark_data_preparation,
    "ceiling": ceiling.benchmark_driver_throughput,
    "gpu": gpu.benchmark_gpu,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--out", type=Path, default="benchmark-results", help="directory that caches long runs")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmark: {', '.join(unknown_names)}")
    load_data("mnist", validation="test")  # downloads it for both sides
    os.environ["VAE_DATA_DIR"] = str(get_download_directory())
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or BENCHMARKS:
        BENCHMARKS[name](arguments.out.resolve())


if __name__ == "__main__":
    main()
