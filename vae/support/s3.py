"""S3-compatible storage through PyArrow. The standard AWS variables set the endpoint, region and credentials."""

import os
import shutil
from functools import cache
from pathlib import Path
from typing import Any

_COPY_BUFFER_BYTES = 16 << 20


def is_s3_uri(location: object) -> bool:
    """Return whether `location` is a string that starts with `s3://`."""
    return isinstance(location, str) and location.startswith("s3://")


def open_s3_filesystem(uri: str) -> tuple[Any, str]:
    """Return the PyArrow file system for the bucket of `uri`, and the path of `uri` in it."""
    path = uri.removeprefix("s3://").rstrip("/")
    return _get_filesystem(path.partition("/")[0]), path


@cache
def _get_filesystem(bucket: str) -> Any:
    from pyarrow import fs

    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    # Without an explicit region, the AWS SDK requests it from a cloud metadata address.
    return fs.S3FileSystem(endpoint_override=endpoint, region=_resolve_region(bucket, endpoint))


def _resolve_region(bucket: str, endpoint: str | None) -> str:
    """Look up the bucket's region. `AWS_REGION` is only the fallback, since a bucket can be in another region."""
    from pyarrow import fs

    configured_region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if endpoint:
        return configured_region or "us-east-1"
    if configured_region and configured_region.startswith(("cn-", "us-gov-")):  # separate bucket namespaces
        return configured_region
    try:
        return str(fs.resolve_s3_region(bucket))
    except OSError:
        if configured_region:
            return configured_region
        raise


def download_s3_file(uri: str, destination_path: Path) -> None:
    """Copy the object at `uri` to a local file."""
    filesystem, path = open_s3_filesystem(uri)
    with filesystem.open_input_file(path) as source, destination_path.open("wb") as destination:
        shutil.copyfileobj(source, destination, _COPY_BUFFER_BYTES)
