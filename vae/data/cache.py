"""The cache directories for downloads and prepared data."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    """Return the user's cache directory for this package."""
    return user_cache_path("vae-sweep")


def get_download_directory() -> Path:
    """Return the directory for downloaded data sets: `VAE_DATA_DIR`, or else the cache directory."""
    return Path(os.environ.get("VAE_DATA_DIR") or get_cache_directory()).expanduser().resolve()


def get_prepared_directory() -> Path:
    """Return the parent directory of all prepared data sets."""
    return get_cache_directory() / "prepared"
