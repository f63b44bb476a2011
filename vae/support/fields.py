"""The pydantic field types and base model that settings and specs share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler, ValidationError

from vae.errors import InputError


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


CaseInsensitive = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Integer = Annotated[int, BeforeValidator(_reject_bool)]
FiniteFloat = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_reject_bool)]
Auto = Annotated[Literal["auto"], CaseInsensitive]
Scalar = bool | int | float | str


@dataclass(frozen=True, eq=False)
class OneOf:
    """An annotation that restricts a string to the keys of `registry` and to `extra_names`, ignoring case."""

    registry: Mapping[str, object]
    extra_names: tuple[str, ...] = ()

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return handler(Annotated[Literal[(*self.extra_names, *self.registry)], CaseInsensitive])


class FrozenConfig(BaseModel):
    """An immutable model that rejects unknown keys. Each attribute docstring becomes that field's description."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, serialize_by_alias=True, defer_build=True
    )


@contextmanager
def wrap_validation_errors() -> Iterator[None]:
    """Reraise a pydantic `ValidationError` as a chained `InputError` of the form `field: message`."""
    try:
        yield
    except ValidationError as error:
        first_error = error.errors()[0]
        message = first_error["msg"].removeprefix("Value error, ")
        raise InputError(": ".join([*map(str, first_error["loc"][:1]), message])) from error
