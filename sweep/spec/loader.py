"""Loading of a spec from YAML 1.2 or a dict, with `key=value` overrides. Errors name the file and line."""

import copy
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from sweep.spec.errors import KeyPath, SpecError
from sweep.spec.models import Spec
from sweep.spec.parser import parse_spec
from vae.config.modality_defaults import BASE_SPACE
from vae.data.options import PATH_OPTIONS, DataOptions
from vae.errors import InputError
from vae.support.user_code import REFERENCE_PATTERN, find_local_source_files

MAX_SPEC_BYTES = 64 * 1024
MAX_VALUE_COUNT = 10_000  # counted after aliases are expanded
MAX_DEPTH = 16
_FILE_PATH_KEYS = {("data",), *(("data", key) for key in PATH_OPTIONS), ("storage",), ("code",)}
_STRING_KEYS = {("name",), ("from",), ("data", "key"), *_FILE_PATH_KEYS}  # `name: 007` is not the number 7
_MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class SpecSource:
    """An unparsed spec. Its overrides may apply to the default space, which is unknown until the data is loaded.

    Attributes:
        values: The spec's keys, before the overrides.
        overrides: Assignments such as `space.lr=1e-3`.
        directory: The base directory of relative paths in `values`.
        locations: The file and line of each key path, for error messages.
    """

    values: dict[str, Any]
    overrides: Sequence[str]
    directory: Path
    locations: dict[KeyPath, str]

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Self:
        """Read a YAML file.

        Args:
            path: The file. Its stem is the default name of the sweep.
            overrides: Assignments such as `space.lr=1e-3`.

        Returns:
            The source, which `parse` validates.

        Raises:
            InputError: The file is unreadable, is not YAML, or is not a mapping.
        """
        path = Path(path)
        try:
            with path.open("rb") as file:
                content = file.read(MAX_SPEC_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read the spec {path}: {error.strerror}") from None
        locations: dict[KeyPath, str] = {
            (): str(path),
            ("name",): f"{path} (the name defaults to the file name; set name=...)",
        }
        values = _YamlParser(locations, str(path), has_line_numbers=True).parse(content, ())
        if not isinstance(values, dict):
            problem = "is empty" if values is None else "is not a mapping"
            raise InputError(f"{path}:1: the spec {problem}; expected keys such as `data: mnist-5k`")
        return cls({"name": path.stem} | values, overrides, path.parent, locations)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], overrides: Sequence[str] = (), directory: Path = Path()) -> Self:
        """Copy a mapping with the keys of a spec.

        Args:
            values: The mapping. Besides JSON values, it may hold tuples, ranges, NumPy values and paths.
            overrides: Assignments such as `space.lr=1e-3`.
            directory: The base directory of relative paths.

        Returns:
            The source, which `parse` validates.

        Raises:
            InputError: A value has another type.
        """
        return cls(json.loads(json.dumps(dict(values), default=_to_json_value)), overrides, directory, {(): "the spec"})

    @property
    def has_space(self) -> bool:
        """Whether the user provided a complete `space`, so that the default space does not apply."""
        override_keys = (override.partition("=")[0].strip() for override in self.overrides)
        return "space" in self.values or "space" in override_keys

    def parse(self, default_space: Mapping[str, Any] = BASE_SPACE) -> Spec:
        """Apply the overrides, and validate the result.

        Args:
            default_space: The space to use unless `has_space`. The default is a placeholder until the data is loaded.

        Returns:
            The spec.

        Raises:
            InputError: The spec or an override is invalid. The message names its location.
        """
        values, locations = copy.deepcopy({"space": default_space} | self.values), dict(self.locations)
        for override in self.overrides:
            _apply_override(override, values, locations)
        try:
            return parse_spec(_with_inferred_code_directory(values, self.directory, self.overrides), self.directory)
        except SpecError as error:
            prefixes = (error.path[:end] for end in range(len(error.path), -1, -1))
            location = next(locations[prefix] for prefix in prefixes if prefix in locations)
            raise InputError(f"{location}: {error}") from None


def _to_json_value(value: Any) -> Any:
    if isinstance(value, os.PathLike | range):
        return list(value) if isinstance(value, range) else os.fspath(value)
    if getattr(value, "ndim", 2) > 1:
        hint = "an array or a DataFrame is allowed only as data, and a function must be given as module:function"
        raise InputError(f"spec values must be JSON-compatible, got {type(value).__name__}; {hint}")
    return value.tolist()


def _with_inferred_code_directory(
    values: dict[str, Any], spec_directory: Path, overrides: Sequence[str]
) -> dict[str, Any]:
    """Default `code` to the working directory if an override references a function that exists only there."""
    code_overrides = (override for override in overrides if override.startswith(("space", "objective", "metrics")))
    references = [reference for override in code_overrides for reference in re.findall(REFERENCE_PATTERN, override)]
    is_in_working_directory = any(
        find_local_source_files(reference, Path()) and not find_local_source_files(reference, spec_directory)
        for reference in references
    )
    return {"code": str(Path.cwd())} | values if is_in_working_directory else values


class _SpecRepresenter(SafeRepresenter):
    def represent_mapping(self, tag: Any, mapping: Any, flow_style: Any = None) -> Any:
        """Keep the key order, and allow flow style only for up to three keys, the size of a range."""
        self.sort_base_mapping_type_on_output = False
        return super().represent_mapping(tag, mapping, None if len(mapping) <= 3 else False)


def to_yaml(values: dict[str, Any]) -> str:
    """Return `values` as YAML text, in the style of a handwritten spec."""
    text = io.StringIO()
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.Representer = _SpecRepresenter
    yaml.dump(values, text)
    return text.getvalue()


def _apply_override(override: str, values: dict[str, Any], locations: dict[KeyPath, str]) -> None:
    """Apply one `key=value` assignment to `values` and `locations`, in place."""
    location = f"override {override[:80]!r}"
    key, separator, text = override.partition("=")
    path = tuple(key.strip().split("."))
    if not separator or not all(path):
        raise InputError(f"{location}: should be key=value, such as trials=8 or space.lr=1e-3")
    is_mapping = text.lstrip().startswith("{")
    if path[0] == "data" and not is_mapping:  # a new source keeps the options, and a new option keeps the source
        if not isinstance(source := values.get("data", {}), dict):
            values["data"] = {"source": source}
        path = (*path, "source") if len(path) == 1 else path
        if path == ("data", "source"):
            locations["data",] = location
    if path == ("objective", "goal") and isinstance(values.get("objective"), str):
        values["objective"] = {"metric": values["objective"]}
    for stale_path in [key_path for key_path in locations if key_path[: len(path)] == path]:
        del locations[stale_path]
    parent = values
    for end, part in enumerate(path[:-1], start=1):
        if not isinstance(parent.get(part), dict):
            parent[part], locations[path[:end]] = {}, location
        parent = parent[part]
    locations[path] = location
    if path in _STRING_KEYS and text and path != ("data",):
        parent[path[-1]] = _resolve_override_path(text, path) if path in _FILE_PATH_KEYS else text
    else:
        parent[path[-1]] = _YamlParser(locations, location, has_line_numbers=False).parse(os.fsencode(text), path)


def _resolve_override_path(text: str, key_path: KeyPath) -> str:
    """Resolve a file path against the working directory, as shell completion does."""
    if key_path[0] != "data":
        return text if "://" in text or text.startswith("~") else str(Path(text).absolute())
    with suppress(ValueError):  # the path may be relative to the spec's directory instead
        return str(getattr(DataOptions.model_validate({key_path[1]: text}), str(key_path[1])))
    return text


class _YamlParser:
    """Converts one YAML document to Python values, enforces the size limits, and adds each key to `locations`."""

    def __init__(self, locations: dict[KeyPath, str], source_name: str, has_line_numbers: bool) -> None:
        self.locations, self.source_name, self.has_line_numbers = locations, source_name, has_line_numbers
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.max_depth = MAX_DEPTH
        self.value_count = 0

    def parse(self, content: bytes, path: KeyPath) -> Any:
        """Return the value of the document `content`, whose root is the spec key at `path`."""
        if len(content) > MAX_SPEC_BYTES:
            raise InputError(f"{self.source_name}: a spec must be at most {MAX_SPEC_BYTES // 1024} KiB")
        try:
            # Text that is copied from a web page may contain no-break spaces.
            root = self.yaml.compose(content.replace("\N{NO-BREAK SPACE}".encode(), b" "))
            return None if root is None else self._convert_node(root, path, 0)
        except MarkedYAMLError as error:
            problem = f"nested deeper than {MAX_DEPTH} levels" if "depth" in str(error.problem) else error.problem
            context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
            location = self._format_location(error.problem_mark)
            raise InputError(f"{location}: not valid YAML: {problem}{context}") from None
        except (YAMLError, ValueError) as error:
            raise InputError(f"{self.source_name}: not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None

    def _format_location(self, mark: Any) -> str:
        return f"{self.source_name}:{mark.line + 1}" if self.has_line_numbers else self.source_name

    def _convert_node(self, node: Node, path: KeyPath, depth: int) -> Any:
        self.value_count += 1
        if self.value_count > MAX_VALUE_COUNT or depth > MAX_DEPTH:
            raise InputError(
                f"{self._format_location(node.start_mark)}: with its aliases expanded, "
                f"a spec must have at most {MAX_VALUE_COUNT:,} values and {MAX_DEPTH} levels"
            )
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, path, depth + 1)
        if isinstance(node, SequenceNode):
            for index, item in enumerate(node.value):
                self.locations[*path, index] = self._format_location(item.start_mark)
            return [self._convert_node(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        value = self.yaml.constructor.construct_object(node)
        return node.value if path in _STRING_KEYS and value is not None else value

    def _convert_mapping(self, node: MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged_entries: dict[str, Any] = {}
        explicit_entries: dict[str, Any] = {}
        for key, value in node.value:
            location = self._format_location(key.start_mark)
            if key.tag == _MERGE_TAG:
                for parent in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(parent, MappingNode):
                        raise InputError(f"{location}: the merge key << requires a mapping or a list of mappings")
                    merged_entries = self._convert_node(parent, path, depth) | merged_entries
            elif not isinstance(key.value, str):
                raise InputError(f"{location}: a key should be a string")
            elif key.value in explicit_entries:
                message = f"duplicate key, first defined at {self.locations[*path, key.value]}"
                raise InputError(f"{location}: {SpecError((*path, key.value), message)}")
            else:
                self.locations[*path, key.value] = location
                explicit_entries[key.value] = self._convert_node(value, (*path, key.value), depth)
        return merged_entries | explicit_entries
