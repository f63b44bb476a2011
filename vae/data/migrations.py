"""Upgrades the metadata of prepared directories that earlier versions wrote, which stored sweeps still refer to."""

from typing import Any


def upgrade_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Add the keys that `about.json` lacked when images were the only modality.

    Args:
        metadata: The content of `about.json`, in any format.

    Returns:
        The content in the current format.
    """
    return {"kind": "image", "units": None, "factors": []} | metadata
