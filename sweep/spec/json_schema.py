"""The JSON Schema of a spec, generated from the pydantic models."""

import json
from collections.abc import Iterable
from typing import Any

from sweep.spec.models import Spec
from sweep.spec.objectives import RANKINGS
from vae.config.losses import LOSSES
from vae.config.networks import NETWORKS
from vae.config.settings import SETTING_FIELDS, Settings
from vae.data.options import BUILTIN_DATASETS
from vae.support.user_code import REFERENCE_PATTERN

SCHEMA_FILE_NAME = "spec.schema.json"
_SPACE_REFERENCE = {"$ref": "#/$defs/Space"}
_BOUND_KEYWORDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def format_json_schema() -> str:
    """Return the text of the JSON Schema, which editors use to complete and validate a spec."""
    schema = Spec.model_json_schema()
    properties = schema["properties"]
    source = {"type": "string", "examples": BUILTIN_DATASETS}
    properties["data"] = {
        "description": properties["data"]["description"],
        "anyOf": [source, {"$ref": "#/$defs/DataOptions"}],
    }
    objective = {"anyOf": [_create_name_or_reference_schema(RANKINGS), {"$ref": "#/$defs/Objective"}]}
    properties["objective"] = {"description": properties["objective"]["description"]} | objective
    schema["$defs"]["Objective"]["properties"]["metric"] |= _create_name_or_reference_schema(RANKINGS)
    properties["metrics"]["items"] = _create_name_or_reference_schema(
        name for name, ranking in RANKINGS.items() if not ranking.group_by
    )
    properties["space"] = {"description": properties["space"]["description"]} | _SPACE_REFERENCE
    properties["asha"]["anyOf"][1] = {"type": "boolean"}
    for duration in ("time_limit", "budget"):
        properties[duration]["anyOf"][0] = {"type": "string"}
    setting_schemas = Settings.model_json_schema()["properties"]
    settings = {name: setting_schemas[name] for name in SETTING_FIELDS}
    settings["network"] |= _create_name_or_reference_schema(["auto", *NETWORKS])
    settings["loss"] |= _create_name_or_reference_schema(LOSSES)
    schema["$defs"]["Space"] = {
        "type": "object",
        "properties": {name: _create_dimension_schema(setting) for name, setting in settings.items()},
        "additionalProperties": _create_dimension_schema(
            {"description": "A keyword argument of a custom network.", "type": ["number", "string", "boolean"]}
        ),
    }
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
    return json.dumps(_normalize_schema(schema), indent=1) + "\n"


def _create_name_or_reference_schema(names: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "anyOf": [{"enum": list(names)}, {"pattern": f"^{REFERENCE_PATTERN}$"}]}


def _create_dimension_schema(setting: dict[str, Any]) -> dict[str, Any]:
    """Return the schema of one entry under `space`: a value, a choice, a numeric range or a mapping of groups."""
    annotations = {key: setting.pop(key) for key in ("description", "default") if key in setting}
    range_properties = {"low": setting, "high": setting, "log": {"type": "boolean"}, "step": {"type": "number"}}
    range_schema = {
        "type": "object",
        "properties": range_properties,
        "required": ["low", "high"],
        "additionalProperties": False,
    }
    choice_schema = {"type": "array", "items": setting, "minItems": 1, "uniqueItems": True}
    groups_schema = {
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {"anyOf": [_SPACE_REFERENCE, {"type": "null"}]},
    }
    is_number = any(type_name in json.dumps(setting) for type_name in ('"number"', '"integer"'))
    alternatives = [setting, choice_schema, *([range_schema] if is_number else []), groups_schema]
    return annotations | {"anyOf": alternatives}


def _normalize_schema(node: Any) -> Any:
    """Remove pydantic's titles, and rename the bounds that keep its names (`ge`, `lt`) if they follow a validator."""
    if isinstance(node, dict):
        return {
            _BOUND_KEYWORDS.get(key, key): _normalize_schema(value) for key, value in node.items() if key != "title"
        }
    return [_normalize_schema(item) for item in node] if isinstance(node, list | tuple) else node
