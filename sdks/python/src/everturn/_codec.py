"""Turning users' values into the JSON that is stored, and back."""

import inspect
import json
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from ._values import JSON

CONFIG = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
ANY: TypeAdapter[Any] = TypeAdapter(Any, config=CONFIG)


def as_stored(value: JSON, most_bytes: int) -> JSON:
    """Returns JSON as a replay would get it, or raises an exception that says why it cannot be stored."""
    data = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()
    if len(data) > most_bytes:
        raise ValueError(f"it has {len(data):,} bytes, and the limit is {most_bytes:,}")
    return json.loads(data)


def to_json(value: object, adapter: TypeAdapter[Any] = ANY) -> JSON:
    return adapter.dump_python(value, mode="json", by_alias=True, warnings=False)


def arguments_of(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> JSON:
    """Returns a call's arguments as a JSON object, by their parameters' names."""
    try:
        named = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        named = {"args": args, **kwargs}
    return stable_json(named)


def with_arguments(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], edited: dict[str, JSON]
) -> Callable[[], Any]:
    """Binds an edited form of what `arguments_of` gave. Each argument that is unchanged stays the object that it was."""
    signature, original = inspect.signature(function), arguments_of(function, args, kwargs)
    bound = signature.bind(*args, **kwargs)
    for name in original.keys() - edited.keys():
        del bound.arguments[name]
    for name, value in edited.items():
        if name not in signature.parameters:
            raise TypeError(f"the function has no parameter {name!r}")
        if name not in original or original[name] != value:
            parameter = signature.parameters[name]
            is_many = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            adapter = ANY if is_many else _annotation_adapter(function, name)
            bound.arguments[name] = adapter.validate_json(json.dumps(value))
    bound.apply_defaults()
    checked = signature.bind(*bound.args, **bound.kwargs)
    return partial(function, *checked.args, **checked.kwargs)


def stable_json(value: object) -> JSON:
    """Returns JSON that is the same in every process."""
    return to_json(_in_order(ANY.dump_python(value, by_alias=True)))


def _in_order(value: object) -> object:
    if isinstance(value, dict):
        return {key: _in_order(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_in_order(item) for item in value]
    if isinstance(value, set | frozenset):
        # The order of a set depends on the process's hash seed.
        return sorted(map(_in_order, value), key=ANY.dump_json)
    if isinstance(value, Iterator):
        raise TypeError("recording an iterator would use it up")
    return value


def result_adapter(function: Callable[..., Any]) -> TypeAdapter[Any]:
    """Returns the codec of a function's return annotation, or of plain JSON if pydantic has none for it."""
    return _annotation_adapter(function, "return")


def _annotation_adapter(function: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    while isinstance(function, partial):
        function = function.func
    with suppress(Exception):
        if isinstance(function, type):
            return adapter_of(function if name == "return" else typing.get_type_hints(function)[name])
        function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
        # The other annotations may name types that only a type checker imports.
        alone = type("Alone", (), {"__annotations__": {"value": function.__annotations__[name]}})
        annotation = typing.get_type_hints(alone, function.__globals__, include_extras=True)["value"]
        return adapter_of(annotation)
    return ANY


@lru_cache(maxsize=1024)
def adapter_of(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation, config=CONFIG)
    except PydanticUserError:
        # A model or a dataclass has its own configuration.
        return TypeAdapter(annotation)
