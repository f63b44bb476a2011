"""Measurement of disk usage. Hard links count once, because MLflow's checkpoints are hard links to the trials'."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def iter_files(root: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield the path and `lstat` result of each regular file at or below `root`. Symbolic links are not followed."""
    for path in [root, *root.rglob("*")]:
        with suppress(FileNotFoundError):  # a running sweep has replaced the file
            file_stat = path.lstat()
            if stat.S_ISREG(file_stat.st_mode):
                yield path, file_stat


def compute_disk_usage(*paths: Path) -> int:
    """Return the total size in bytes of the files at or below `paths`, counting each inode once."""
    file_stats = (file_stat for path in paths for _, file_stat in iter_files(path))
    size_by_inode = {(file_stat.st_dev, file_stat.st_ino): file_stat.st_size for file_stat in file_stats}
    return sum(size_by_inode.values())
