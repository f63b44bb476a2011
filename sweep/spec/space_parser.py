"""Validation of a spec's `space` mapping, and its conversion to a `Space`."""

import json
import math
from collections.abc import Iterable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sweep.spec.errors import KeyPath, SpecError, create_spec_error, format_suggestion
from sweep.spec.space import Choice, Dimension, Range, Space
from vae.config.likelihoods import LIKELIHOODS
from vae.config.losses import LOSS_BY_SETTING
from vae.config.networks import NETWORKS
from vae.config.settings import (
    SETTING_FIELDS,
    Settings,
    format_name_collision_hint,
    is_name_collision,
    unescape_kwarg_name,
)
from vae.errors import InputError
from vae.support.fields import FiniteFloat, Scalar
from vae.support.user_code import is_reference

_RANGE_KEYS = ("low", "high", "log", "step")
_MAX_BRANCH_COUNT = 256
_AUTO_CANDIDATES: dict[str, Iterable[str]] = {"likelihood": LIKELIHOODS, "network": NETWORKS}


def parse_space(entries: Any) -> Space:
    """Convert the value of a spec's `space` key to a `Space`, or raise `SpecError` if it is invalid."""
    space = _parse_subspace(entries, ("space",), has_custom_network=False)
    for branch in space.get_branches():
        _validate_branch(branch)
    return space


def _validate_branch(branch: Space) -> None:
    """Reject settings that conflict or that have no effect."""
    non_binary = [name for name in branch.get_values("likelihood") - {"auto"} if not LIKELIHOODS[name].is_binary]
    if non_binary and True in branch.get_values("binarise"):
        raise SpecError(("space", "binarise"), f"true requires likelihood=bernoulli, got likelihood={non_binary[0]}")
    if any(map(is_reference, branch.get_values("network"))):
        return
    for name, loss in LOSS_BY_SETTING.items():
        default = SETTING_FIELDS[name].default
        # If `loss` is fixed, a fixed value may remain from a search over losses, as in best.yaml.
        is_intentional = name in branch.swept or (branch.get_values(name) != {default} and "loss" not in branch.fixed)
        if is_intentional and loss not in branch.get_values("loss"):
            raise SpecError(("space", name), f"has no effect without loss: {loss}; remove it, or set it to {default}")


def _parse_subspace(entries: Any, path: KeyPath, has_custom_network: bool) -> Space:
    """Parse the whole space or one group. If all its networks are custom, unknown names are their keyword arguments."""
    if not isinstance(entries, dict):
        raise SpecError(path, "should be a mapping of settings, such as `beta: [0.5, 1, 2]`", entries)
    if networks := entries.get("network"):
        has_custom_network = all(map(is_reference, networks if isinstance(networks, list | dict) else [networks]))
    kwarg_names = sorted(
        (name for name in entries if name not in SETTING_FIELDS), key=lambda name: unescape_kwarg_name(str(name))
    )
    for name in kwarg_names:
        if not (has_custom_network and str(name).isidentifier() and name != "shape" and not name.startswith("_")):
            raise SpecError((*path, name), f"no such setting; {format_suggestion(name, SETTING_FIELDS)}")
    space, used_names = Space({}, {}), set(entries)
    # Use declaration order, so that the order of the keys in a file does not change a seeded search.
    for name in (name for name in (*SETTING_FIELDS, *kwarg_names) if name in entries):
        entry, entry_path = entries[name], (*path, name)
        if _is_group_mapping(entry):
            groups = space.groups[name] = _parse_groups(entry, entry_path, has_custom_network, used_names)
            used_names |= {key for group in groups.values() for key in (*group.fixed, *group.varying_names)}
            dimension: Dimension = Choice(tuple(groups))
        else:
            dimension = _parse_dimension(entry, entry_path, has_custom_network)
        if dimension.size == 1 and name not in space.groups:
            space.fixed[name] = dimension[0]
        else:
            space.swept[name] = dimension
    if (branch_count := _count_branches(space)) > _MAX_BRANCH_COUNT:
        raise SpecError(path, f"its groups have {branch_count:,} combinations; the maximum is {_MAX_BRANCH_COUNT}")
    for name in [name for name, groups in space.groups.items() if len(groups) == 1]:
        space = space.fix_setting(name, space.swept[name][0])
    if space.fixed.get("network") == "auto":  # equivalent to omitting it
        del space.fixed["network"]
    return space


def _parse_dimension(entry: Any, path: KeyPath, has_custom_network: bool) -> Dimension:
    if isinstance(entry, dict):
        return _parse_range(entry, path)
    try:
        return _parse_choice(entry, path)
    except SpecError as error:
        name, values = str(path[-1]), entry if isinstance(entry, list) else [entry]
        if has_custom_network and any(is_name_collision(name, value) for value in values):
            error.args = (f"{error}. {format_name_collision_hint(name, 'your network')}",)
        raise


def _count_branches(space: Space) -> int:
    return math.prod(sum(map(_count_branches, groups.values())) for groups in space.groups.values())


def _is_group_mapping(entry: Any) -> bool:
    if not isinstance(entry, dict) or entry.keys() & {*_RANGE_KEYS, "values", "value"}:
        return False
    return bool(entry) and all(group is None or isinstance(group, dict) for group in entry.values())


def _parse_groups(
    entry: dict[Any, Any], path: KeyPath, has_custom_network: bool, used_names: set[str]
) -> dict[Scalar, Space]:
    groups = {}
    for key, group_entries in entry.items():
        group_has_custom_network = is_reference(key) if path[-1] == "network" else has_custom_network
        group = _parse_subspace(group_entries or {}, (*path, str(key)), group_has_custom_network)
        value = key if path[-1] in SETTING_FIELDS else _infer_kwarg_value(key)
        groups[_parse_value(value, path, str(key))] = group
        for name in used_names.intersection([*group.fixed, *group.varying_names]):
            raise SpecError((*path, str(key), name), "is also set outside this group; remove one of the two")
    return {value: groups[value] for value in _validate_and_sort_values(list(groups), list(entry), path)}


def _infer_kwarg_value(key: Any) -> Any:
    """Convert a group's string key, such as `false` or `128`, since a keyword argument has no declared type."""
    try:
        return json.loads(str(key).lower())
    except ValueError:
        return key


def _parse_value(value: Any, path: KeyPath, *subpath: str | int) -> Any:
    """Validate one value of the setting or keyword argument at `path`. `subpath` locates the value in errors."""
    name = str(path[-1])
    if name not in SETTING_FIELDS:
        if not isinstance(value, Scalar) or (isinstance(value, float) and not math.isfinite(value)):
            message = "a network's keyword argument should be a finite number, a string or a boolean"
            raise SpecError((*path, *subpath), message, value)
        return value
    try:
        return getattr(Settings.model_validate({name: value}), name)
    except InputError as error:
        assert isinstance(error.__cause__, ValidationError)
        raise create_spec_error(error.__cause__.errors(), (*path, *subpath), value) from None


def _parse_choice(entry: Any, path: KeyPath) -> Choice:
    if not isinstance(entry, list):
        return Choice((_parse_value(entry, path),))
    values = [_parse_value(value, path, index) for index, value in enumerate(entry)]
    return Choice(_validate_and_sort_values(values, entry, path))


def _validate_and_sort_values(values: list[Any], raw_values: list[Any], path: KeyPath) -> tuple[Scalar, ...]:
    if not values:
        raise SpecError(path, "a choice requires at least one value", raw_values)
    if len(set(values)) < len(raw_values):
        raise SpecError(path, "a choice must not contain duplicate values", raw_values)
    # A trial stores the resolved value of `auto`, which the search could not map back to one of these values.
    if "auto" in values and len(values) > 1 and (candidates := _AUTO_CANDIDATES.get(str(path[-1]))):
        raise SpecError(path, f"auto resolves to one of {', '.join(candidates)}; list those instead", raw_values)
    if "auto" in values and any(not isinstance(value, str) for value in values):
        raise SpecError(path, "auto may resolve to one of the other values; list only numbers", raw_values)
    return tuple(sorted(values, key=lambda value: (not isinstance(value, str), value)))


def _parse_range(entry: dict[str, Any], path: KeyPath) -> Dimension:
    name = path[-1]
    if wrapper_keys := {"values", "value"} & entry.keys():
        example = f"{name}: [a, b, c]" if "values" in wrapper_keys else f"{name}: a"
        raise SpecError((*path, wrapper_keys.pop()), f"no such key; write it directly, as `{example}`")
    if unknown_keys := [key for key in entry if key not in _RANGE_KEYS]:
        suggestion = format_suggestion(unknown_keys[0], _RANGE_KEYS)
        raise SpecError((*path, unknown_keys[0]), f"no such key in a range; {suggestion}")
    if missing_keys := [key for key in ("low", "high") if key not in entry]:
        raise SpecError(path, f"a range requires {' and '.join(missing_keys)}", entry)

    def parse_field(key: str, field_type: Any) -> Any:
        try:
            return TypeAdapter(field_type).validate_python(entry[key]) if key in entry else None
        except ValidationError as error:
            raise create_spec_error(error.errors(), (*path, key), entry[key]) from None

    is_log = bool(parse_field("log", bool))
    if is_log and parse_field("low", FiniteFloat) <= 0:
        raise SpecError((*path, "low"), "must be greater than 0 if log is true", entry["low"])
    low, high = _parse_value(entry["low"], path, "low"), _parse_value(entry["high"], path, "high")
    if isinstance(low, str | bool) or isinstance(high, str):
        raise SpecError(path, "low and high must be numbers; list other values as a choice, [a, b]", entry)
    if name not in SETTING_FIELDS and any(isinstance(value, float) for value in entry.values()):
        low, high = float(low), float(high)  # a keyword argument has no declared type
    if low > high:
        raise SpecError((*path, "low"), f"must not exceed high={high:g}", entry["low"])
    step = parse_field("step", int if isinstance(low, int) else FiniteFloat)
    if step is not None and is_log:
        raise SpecError((*path, "step"), "step and log are mutually exclusive", entry["step"])
    if step is not None and not _is_valid_step(step, high - low):
        message = f"must divide the range from {low:g} to {high:g} evenly, into fewer than 1e9 steps"
        raise SpecError((*path, "step"), message, step)
    return Choice((low,)) if low == high else Range(low, high, is_log, step or (1 if isinstance(low, int) else None))


def _is_valid_step(step: float, length: float) -> bool:
    return step > 0 and length / step < 1e9 and math.isclose(length / step, round(length / step))
