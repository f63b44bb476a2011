"""Migrations of a sweep's database. The constants here are historical values, and must not follow new defaults."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from vae.config.settings import is_name_collision
from vae.inference.checkpoint_migrations import FORMAT_2_FORWARDED_SETTINGS

_FORMAT_1_SETTINGS = {
    "beta": 1.0,
    "z_dim": 16,
    "hidden": 256,
    "depth": 2,
    "network": "mlp",
    "latents": "auto",
    "widen": False,
    "likelihood": "auto",
    "prior": "normal",
    "loss": "beta",
    "tc_weight": 5.0,
    "mmd_weight": 100.0,
    "iwae_draws": 5,
    "conditional": False,
    "binarise": False,
    "augment": "none",
    "kl_warmup_epochs": 0,
    "extra_beta": 0.0,
    "extra_beta_steps": 400,
    "free_bits": 0.0,
    "optimizer": "soap",
    "lr": "auto",
    "batch_size": "auto",
    "double_batch_after": "auto",
    "weight_decay": 0.02,
    "warmup_steps": "auto",
    "average_weights": True,
    "centre_inputs": True,
    "start_at_mean": True,
    "precision": "auto",
}
_FORMAT_1_OPTIMIZER_DEFAULT_KEYS = (
    "lr",
    "batch_size",
    "warmup_steps",
    "double_batch_after",
    "smallest_batch",
    "fewest_steps",
)
_FORMAT_1_OPTIMIZER_DEFAULTS = {
    "mlp soap": (6e-3, 500, 10, 300, 64, 18),
    "mlp adam": (2e-3, 125, 10, 0, 1, 18),
    "conv soap": (6e-3, 32, 50, 0, 64, 18),
    "conv adam": (1e-3, 32, 50, 0, 1, 18),
    "custom soap": (3e-3, 128, 30, 0, 64, 18),
    "custom adam": (1e-3, 128, 30, 0, 1, 18),
}
_FORMAT_1_SPACE = {
    "beta": {"low": 0.25, "high": 4, "log": True},
    "z_dim": [2, 4, 8, 16, 32, 64],
    "hidden": [128, 256, 512],
    "lr": {"low": 5e-4, "high": 1e-2, "log": True},
}
_FORMAT_1_DATA = {"validation_share": 0.1, "background": "white", "fit": "crop", "allow_overlap": True}
# `pruned` was absent until the first `prune`. The other keys were absent in a sweep that was migrated from format 1.
_FORMAT_2_OPTIONAL_METADATA: dict[str, Any] = {"pruned": {}, "marks": [], "answers": {}, "labels_fingerprint": None}
# Format 1 stored rerun R of trial N as trial number -(1000 N + R).
_CREATE_FORMAT_2_TABLES = """
ALTER TABLE trials RENAME TO old_trials;
ALTER TABLE epochs RENAME TO old_epochs;
CREATE TABLE trials (
    number INTEGER, rerun INTEGER, params TEXT NOT NULL, outcome TEXT NOT NULL, searched INTEGER NOT NULL,
    error TEXT, traceback TEXT, started REAL NOT NULL, revision INTEGER NOT NULL, run_id TEXT,
    PRIMARY KEY (number, rerun)
);
CREATE TABLE epochs (
    number INTEGER, rerun INTEGER, epoch INTEGER, facts TEXT NOT NULL, recorded REAL NOT NULL,
    PRIMARY KEY (number, rerun, epoch)
);
INSERT INTO trials SELECT number, 0, params, outcome, searched, error, traceback, started, revision, run_id
    FROM old_trials WHERE number > 0;
INSERT INTO trials SELECT -number / 1000, -number % 1000, params, outcome, searched, error, traceback, started,
    revision, run_id FROM old_trials WHERE number < 0;
INSERT INTO epochs SELECT trial, 0, epoch, facts, recorded FROM old_epochs WHERE trial > 0;
INSERT INTO epochs SELECT -trial / 1000, -trial % 1000, epoch, facts, recorded FROM old_epochs WHERE trial < 0;
DROP TABLE old_trials;
DROP TABLE old_epochs;
CREATE INDEX trials_by_revision ON trials (revision)
"""

# Takes a name under `space`, its entry and a network.
_KwargPredicate = Callable[[str, Any, str], bool]


def _read_metadata(connection: sqlite3.Connection) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in connection.execute("SELECT key, value FROM facts")}


def _write_metadata(connection: sqlite3.Connection, changes: dict[str, Any]) -> None:
    rows = [(key, json.dumps(value)) for key, value in changes.items()]
    connection.executemany("REPLACE INTO facts VALUES (?, ?)", rows)


def _migrate_from_format_1(connection: sqlite3.Connection) -> None:
    for statement in _CREATE_FORMAT_2_TABLES.split(";"):  # `executescript` would end the transaction
        connection.execute(statement)
    metadata = _read_metadata(connection)
    (max_search_epochs,) = connection.execute("SELECT coalesce(max(searched), 0) FROM trials").fetchone()
    _write_metadata(connection, _upgrade_format_1_metadata(metadata, max_search_epochs))


def _upgrade_format_1_metadata(metadata: dict[str, Any], max_search_epochs: int) -> dict[str, Any]:
    """Return the metadata entries that format 2 adds or changes.

    Format 1 did not store its defaults, and allowed `epochs` to be less than the number of epochs already trained.
    """
    spec = metadata["spec"]
    data = spec["data"] if isinstance(spec["data"], dict) else {"source": spec["data"]}
    likelihood = "gaussian" if metadata["image_shape"][0] > 1 else "bernoulli"
    optimizer_defaults = {
        name: dict(zip(_FORMAT_1_OPTIMIZER_DEFAULT_KEYS, values, strict=True))
        for name, values in _FORMAT_1_OPTIMIZER_DEFAULTS.items()
    }
    defaults = {
        "settings": _FORMAT_1_SETTINGS,
        "recipes": optimizer_defaults,
        "z_dim": _FORMAT_1_SETTINGS["z_dim"],
        "likelihood": likelihood,
        "custom_likelihood": likelihood,
        "space": _FORMAT_1_SPACE,
        "other_space": _FORMAT_1_SPACE,
        "learns_samplers": False,
        "reasons": {},
    }
    spec_changes = {
        "data": _FORMAT_1_DATA | data,
        "epochs": max(spec["epochs"], max_search_epochs),
        "space": _replace_auto_likelihood(spec["space"], likelihood),
    }
    return {
        "kind": "image",
        "item_shape": metadata["image_shape"],
        "spec": spec | spec_changes,
        "asked_name": spec["name"],
        "defaults": defaults,
        "workspace_uid": metadata["uid"],
        "storage_uid": metadata["uid"],
    }


def _replace_auto_likelihood(space: dict[str, Any], likelihood: str) -> dict[str, Any]:
    """Return `space` with `likelihood` in place of `auto`, which format 1 allowed among the swept likelihoods."""
    migrated = {
        key: _replace_auto_likelihood(entry, likelihood) if isinstance(entry, dict) else entry
        for key, entry in space.items()
    }
    if isinstance(choices := migrated.get("likelihood"), list | dict) and "auto" in choices:
        names = [likelihood if name == "auto" else name for name in choices]
        if isinstance(choices, list):
            migrated["likelihood"] = sorted(set(names))
        else:
            migrated["likelihood"] = dict(zip(names, choices.values(), strict=True))
    return migrated


def _migrate_from_format_2(connection: sqlite3.Connection) -> None:
    """Add the keys that were optional, copy the reader options into the preprocessing, and rename network kwargs."""
    rows = [(key, json.dumps(value)) for key, value in _FORMAT_2_OPTIONAL_METADATA.items()]
    connection.executemany("INSERT OR IGNORE INTO facts VALUES (?, ?)", rows)
    metadata = _read_metadata(connection)
    if preprocessing := metadata.get("conventions"):
        data = metadata["spec"]["data"]
        options = {name: data[name] for name in ("key", "layout", "header") if data.get(name) not in (None, "auto")}
        _write_metadata(connection, {"conventions": preprocessing | {"reader_options": options}})
    if any(":" in network for network in _list_networks(metadata["spec"]["space"])):
        _rename_network_kwargs(connection, metadata)


def _rename_network_kwargs(connection: sqlite3.Connection, metadata: dict[str, Any]) -> None:
    """Rename each network kwarg that has a setting's name to `network__NAME`, in the spec and the trials' params.

    In format 2, a network function could have such a parameter, for example `prior="relu"`. A trial's params list
    these kwargs after the last setting, `precision`, so they can be identified without running the user's code.
    """
    used_as_setting: dict[str, set[str]] = defaultdict(set)  # by network
    for row_id, params_json in connection.execute("SELECT rowid, params FROM trials").fetchall():
        params = json.loads(params_json)
        setting_names = list(params)[: list(params).index("precision")]
        used_as_setting[params["network"]].update(setting_names)
        renamed = {name if name in setting_names else _to_kwarg_name(name): value for name, value in params.items()}
        connection.execute("UPDATE trials SET params = ? WHERE rowid = ?", [json.dumps(renamed), row_id])

    def is_kwarg(name: str, entry: Any, network: str) -> bool:
        if ":" not in network or _to_kwarg_name(name) == name:
            return False
        if network in used_as_setting:
            return name not in used_as_setting[network]
        # No trial has used this network, so the name means the setting unless its values cannot.
        return any(is_name_collision(name, value) for value in _list_values(entry))

    changes = {
        "spec": metadata["spec"] | {"space": _rename_in_space(metadata["spec"]["space"], [], is_kwarg)},
        "defaults": metadata["defaults"] | {"forwarded_settings": list(FORMAT_2_FORWARDED_SETTINGS)},
    }
    _write_metadata(connection, changes)


def _to_kwarg_name(name: str) -> str:
    is_ambiguous = name in _FORMAT_1_SETTINGS and name not in FORMAT_2_FORWARDED_SETTINGS
    return f"network__{name}" if is_ambiguous else name


def _rename_in_space(space: dict[str, Any], outer_networks: list[str], is_kwarg: _KwargPredicate) -> dict[str, Any]:
    networks = _list_networks(space) or outer_networks
    if "network" in space and len(networks) > 1:
        space = _move_into_network_groups(space, networks, is_kwarg)
    renamed = {}
    for name, entry in space.items():
        if groups := _get_groups(entry):
            entry = {
                value: _rename_in_space(group, [value] if name == "network" else networks, is_kwarg)
                for value, group in groups.items()
            }
        renamed[_to_kwarg_name(name) if any(is_kwarg(name, entry, network) for network in networks) else name] = entry
    return renamed


def _move_into_network_groups(space: dict[str, Any], networks: list[str], is_kwarg: _KwargPredicate) -> dict[str, Any]:
    """Move each entry that is a kwarg for some of `networks` and a setting for others into every network's group."""
    moved = {
        name: entry
        for name, entry in space.items()
        if len({is_kwarg(name, entry, network) for network in networks}) > 1
    }
    if not moved:
        return space
    groups = {network: _get_groups(space["network"]).get(network, {}) | moved for network in networks}
    return {name: entry for name, entry in space.items() if name not in moved} | {"network": groups}


def _list_networks(space: dict[str, Any]) -> list[str]:
    if "network" in space:
        return [space["network"]] if isinstance(space["network"], str) else list(space["network"])
    groups = (group for entry in space.values() for group in _get_groups(entry).values())
    return [network for group in groups for network in _list_networks(group)]


def _list_values(entry: Any) -> list[Any]:
    """Return the choices of a space's `entry`, the values that have groups, or the bounds of a range."""
    if isinstance(entry, dict):
        return list(_get_groups(entry)) or [entry["low"], entry["high"]]
    return entry if isinstance(entry, list) else [entry]


def _get_groups(entry: Any) -> dict[str, dict[str, Any]]:
    """Return the conditional subspace of each value of `entry`. A range, a list or a single value has none."""
    return entry if isinstance(entry, dict) and all(isinstance(group, dict) for group in entry.values()) else {}


MIGRATIONS = {1: _migrate_from_format_1, 2: _migrate_from_format_2}
