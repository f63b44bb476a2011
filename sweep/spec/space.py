"""The search space: the fixed settings, and the values that each swept setting can take."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from vae.config.settings import SETTING_FIELDS, Settings
from vae.support.fields import Scalar


@dataclass(frozen=True)
class Choice:
    """A list of the values that a setting can take."""

    values: tuple[Scalar, ...]

    @property
    def size(self) -> float:
        """The number of values."""
        return len(self.values)

    def index(self, value: Scalar) -> int:
        """Return the index of `value`."""
        return self.values.index(value)

    def __getitem__(self, index: int) -> Scalar:
        return self.values[index]

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return ", ".join(map(str, self.values))

    def serialize(self) -> Any:
        """Return the list that defines this choice in a spec."""
        return list(self.values)


@dataclass(frozen=True)
class Range:
    """A numeric interval that includes both bounds. The range of an integer setting always has a `step`."""

    low: float
    high: float
    log: bool
    step: float | None

    @property
    def size(self) -> float:
        """The number of values, which is infinite without a `step`."""
        return math.inf if self.step is None else self.index(self.high) + 1

    def normalize_value(self, value: float) -> float:
        """Map `value` to 0 at `low` and 1 at `high`, on the range's linear or log scale."""
        scale: Callable[[float], float] = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def index(self, value: float) -> int:
        """Return the number of steps from `low` to `value`, rounded."""
        assert self.step is not None
        return round((value - self.low) / self.step)

    def __getitem__(self, index: int) -> Scalar:
        assert self.step is not None
        value = self.low + index * self.step
        return value if isinstance(value, int) else float(f"{value:.12g}")  # 0.3, not 0.30000000000000004

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, int | float):
            return False
        is_on_grid = self.step is None or math.isclose(float(self[self.index(value)]), value)
        return is_on_grid and bool(self.low <= value <= self.high)

    def __str__(self) -> str:
        scale = ", log scale" if self.log else f" in steps of {self.step:g}" if self.step else ""
        return f"{self.low:g} to {self.high:g}{scale}"

    def serialize(self) -> Any:
        """Return the mapping that defines this range in a spec."""
        scale = {"log": True} if self.log else {"step": self.step} if self.step else {}
        return {"low": self.low, "high": self.high} | scale


Dimension = Choice | Range
Point = dict[str, Scalar]


class Axis(NamedTuple):
    """A swept setting: its key path under `space`, and the values that it can take."""

    path: tuple[str, ...]
    dimension: Dimension

    @property
    def name(self) -> str:
        """The name of the setting."""
        return self.path[-1]

    @property
    def label(self) -> str:
        """A unique name that includes the enclosing groups, such as `hidden (mlp)`."""
        return f"{self.name} ({', '.join(self.path[1::2])})" if self.path[1:] else self.name


@dataclass(frozen=True)
class Space:
    """A search space, which may be conditional.

    Attributes:
        fixed: The settings that have one value.
        swept: The settings that are searched.
        groups: The conditional subspaces. `groups[name][value]` applies when the swept setting `name` equals `value`.
    """

    fixed: Point
    swept: dict[str, Dimension]
    groups: dict[str, dict[Scalar, "Space"]] = field(default_factory=dict)

    @property
    def size(self) -> float:
        """The number of distinct configurations, which may be infinite."""
        return math.prod(map(self._count_configurations, self.swept))

    def _count_configurations(self, name: str) -> float:
        """Return the size of the swept setting `name`, including its groups."""
        return sum(group.size for group in self.groups[name].values()) if name in self.groups else self.swept[name].size

    def iter_axes(self, params: Mapping[str, Any] | None = None, parent_path: tuple[str, ...] = ()) -> Iterator[Axis]:
        """Yield every axis, or only those that apply to `params`. The caller may add to `params` while iterating."""
        for name, dimension in self.swept.items():
            yield Axis((*parent_path, name), dimension)
            for value, group in self.groups.get(name, {}).items():
                if params is None or params.get(name) == value:
                    yield from group.iter_axes(params, (*parent_path, name, str(value)))

    def get_branches(self) -> list["Space"]:
        """Return one unconditional space for each combination of groups. Their union is this space."""
        if not self.groups:
            return [self]
        name = next(iter(self.groups))
        return [branch for value in self.groups[name] for branch in self.fix_setting(name, value).get_branches()]

    def fix_setting(self, name: str, value: Scalar) -> "Space":
        """Return the subspace in which the setting `name` equals `value`."""
        group = self.groups.get(name, {}).get(value, Space({}, {}))
        return Space(
            self.fixed | {name: value} | group.fixed,
            {key: dimension for key, dimension in self.swept.items() if key != name} | group.swept,
            {key: groups for key, groups in self.groups.items() if key != name} | group.groups,
        )

    def with_default(self, name: str, value: Scalar) -> "Space":
        """Return a copy in which `name` is fixed to `value` in every branch that does not set it."""
        if name in self.fixed or name in self.swept:
            return self
        for key, groups in self.groups.items():
            if any(name in (*group.fixed, *group.varying_names) for group in groups.values()):
                updated_groups = {choice: group.with_default(name, value) for choice, group in groups.items()}
                return replace(self, groups=self.groups | {key: updated_groups})
        return replace(self, fixed=self.fixed | {name: value})

    @property
    def varying_names(self) -> list[str]:
        """The names of the settings in which trials can differ."""
        subspaces = (group for groups in self.groups.values() for group in groups.values())
        nested_names = (name for group in subspaces for name in (*group.varying_names, *group.fixed))
        return list(dict.fromkeys([*self.swept, *nested_names]))

    def select_varying_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of a trial's `params` that vary between trials, excluding those of other groups."""
        for name in self.groups:
            subspace = self.fix_setting(name, params[name])
            applicable_names = subspace.select_varying_params(params).keys() | subspace.fixed.keys()
            # A trial's params lack a setting if its custom network has a parameter of that name in a migrated sweep.
            return {key: params[key] for key in self.varying_names if key in applicable_names and key in params}
        return {name: params[name] for name in self.swept}

    def get_values(self, name: str) -> set[Any]:
        """Return the values of the `Settings` field `name` in all branches. A range contributes only its bounds."""
        values: set[Any] = set()
        for branch in self.get_branches():
            dimension = branch.swept.get(name, Choice((branch.fixed.get(name, SETTING_FIELDS[name].default),)))
            values |= set(dimension.values if isinstance(dimension, Choice) else (dimension.low, dimension.high))
        return values

    def create_settings(self, point: Mapping[str, Scalar]) -> Settings:
        """Combine `point` with the fixed settings that apply to it."""
        for name in self.groups:
            return self.fix_setting(name, point[name]).create_settings(point)
        return Settings.model_validate(self.fixed | dict(point))

    def extract_point(self, params: Mapping[str, Any]) -> Point:
        """Return the entries of a trial's `params` that are swept."""
        return {axis.name: params[axis.name] for axis in self.iter_axes(params)}

    def iter_grid_points(self, start_index: int) -> Iterator[Point]:
        """Yield every point of a finite space once, ordered so that any prefix covers the space evenly."""
        size = int(self.size)
        # A stride near the golden section avoids clusters, and one that is coprime with `size` visits every point.
        stride = next(stride for stride in range(size * 618 // 1000, size + 1) if math.gcd(stride, size) == 1)
        return (self._get_grid_point((start_index + offset * stride) % size) for offset in range(size))

    def _get_grid_point(self, grid_index: int) -> Point:
        point: Point = {}
        for name, dimension in self.swept.items():
            grid_index, index = divmod(grid_index, int(self._count_configurations(name)))
            for value, group in self.groups.get(name, {}).items():
                if index < group.size:
                    point |= {name: value} | group._get_grid_point(index)
                    break
                index -= int(group.size)
            else:
                point[name] = dimension[index]
        return point

    def to_dict(self) -> dict[str, Any]:
        """Return the mapping that defines this space in a spec."""
        serialized_groups = {
            name: {str(value): group.to_dict() for value, group in groups.items()}
            for name, groups in self.groups.items()
        }
        return {name: dimension.serialize() for name, dimension in self.swept.items()} | serialized_groups | self.fixed
