"""Small synthetic data sets of every modality, with correlated features."""

import numpy as np
import pandas as pd

import vae


def create_people_table(count=300, seed=0):
    """Return a DataFrame with a column of each type, missing values, an identifier and free text."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, count)
    is_retired = age > 60
    return pd.DataFrame(
        {
            "id": np.arange(count) + 1000,
            "age": age,
            "job": np.where(is_retired, "retired", rng.choice(["=cook", "nurse, night", "간호사"], count)),
            "income": np.where(rng.random(count) < 0.1, np.nan, (rng.lognormal(0, 0.3, count) * age**2).round(2)),
            "gain": np.where(rng.random(count) < 0.8, 0, rng.lognormal(6, 1.5, count).round()).astype(int),
            "pension": is_retired,
            "joined": pd.to_datetime("2020-01-01") - pd.to_timedelta(age * 100 + rng.integers(0, 99, count), "D"),
            "note": [f"note number {index}" for index in rng.permutation(count)],
        }
    )


def create_counts(count=200, feature_count=60, seed=0):
    """Return a count matrix, and each row's class and batch, which both change the features' rates."""
    rng = np.random.default_rng(seed)
    classes, batches = rng.integers(0, 2, (2, count))
    effects = np.random.default_rng(1).normal(0, 0.8, (3, feature_count))
    rates = np.exp(effects[0] + classes[:, None] * effects[1] + batches[:, None] * effects[2])
    totals = rng.lognormal(4, 0.4, (count, 1))
    return rng.poisson(rates / rates.sum(1, keepdims=True) * totals), classes, batches


def create_waves(*shape, count=80):
    """Return noisy sinusoids of this item `shape`, offset by 1,000, with a different scale for each channel."""
    rng, (channel_count, *spatial_shape) = np.random.default_rng(0), shape
    positions = np.indices(spatial_shape).sum(0) if spatial_shape else np.zeros(())
    phases = rng.uniform(0, 6, (count, 1)) + np.arange(channel_count)
    channel_shape = (channel_count, *[1] * len(spatial_shape))
    values = np.sin(positions / 3 + phases.reshape(count, *channel_shape)) + rng.normal(0, 0.05, (count, *shape))
    return 1000 + values * (1 + 9 * np.arange(channel_count) % 40).reshape(channel_shape)


SAMPLE_FACTORIES = {
    "image": lambda: create_waves(5, 12, 12),
    "vector": lambda: create_waves(7),
    "signal": lambda: create_waves(2, 30),
    "volume": lambda: create_waves(1, 6, 7, 8),
    "table": create_people_table,
    "counts": lambda: create_counts()[0],
}


def load_sample_data(modality_name):
    return vae.load_data(SAMPLE_FACTORIES[modality_name](), kind=modality_name)
