"""Stores Python values and exceptions as JSON, so that a replay gets objects of the same classes.

A stored value names a class, but only classes that the process has already loaded are looked up, and no module is imported.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

CLASS = "$class"
MAX_ATTRIBUTE_BYTES = 8 * 1024


def dump(value: object) -> Any:
    """Returns the value as JSON data, or raises if it has no such form."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [dump(item) for item in value]
    if isinstance(value, dict):
        if CLASS not in value and all(type(key) is str for key in value):
            return {key: dump(item) for key, item in value.items()}
        return {CLASS: _path(dict), "items": [[dump(key), dump(item)] for key, item in value.items()]}
    if isinstance(value, tuple | set | frozenset):
        base = next(base for base in (tuple, set, frozenset) if isinstance(value, base))
        return {CLASS: _path(base), "items": [dump(item) for item in value]}
    if isinstance(value, BaseModel):
        return {CLASS: _path(kind), "fields": dump(dict(value))}
    if dataclasses.is_dataclass(value):
        return {
            CLASS: _path(kind),
            "fields": {f.name: dump(getattr(value, f.name)) for f in dataclasses.fields(value)},
        }
    return {CLASS: _path(kind), "value": to_jsonable_python(value)}


def load(data: Any) -> Any:
    """Rebuilds what `dump` stored. An object whose class is gone comes back as plain data."""
    if isinstance(data, list):
        return [load(item) for item in data]
    if not isinstance(data, dict):
        return data
    if CLASS not in data:
        return {key: load(item) for key, item in data.items()}
    if "items" in data:
        return {_path(base): base for base in (dict, tuple, set, frozenset)}[data[CLASS]](load(data["items"]))
    kind = _find(data[CLASS], BaseModel)
    if "value" in data:
        with suppress(Exception):
            return TypeAdapter(kind or object).validate_python(data["value"])
        return data["value"]
    fields = load(data["fields"])
    if kind is not None and issubclass(kind, BaseModel):
        return kind.model_construct(**fields)
    if kind is None or not dataclasses.is_dataclass(kind):
        return fields
    value = object.__new__(kind)
    for name, field in fields.items():
        object.__setattr__(value, name, field)
    return value


def dump_error(error: BaseException) -> dict[str, Any]:
    """Returns the exception's class, arguments and attributes. Attributes that are large or not JSON are left empty."""
    arguments = _plain(error.args) or [str(error)]
    attributes = {name: _plain(value) for name, value in vars(error).items() if not name.startswith("_")}
    return {CLASS: _path(type(error)), "args": arguments, "attributes": attributes}


def load_error(data: dict[str, Any]) -> Exception | None:
    """Rebuilds what `dump_error` stored, without running the class's constructor, whose arguments are not known."""
    kind = _find(data[CLASS], Exception)
    if kind is None or not issubclass(kind, Exception):
        return None
    try:
        error = kind.__new__(kind)
    except TypeError:
        return None
    error.args = tuple(data["args"])
    vars(error).update(data["attributes"])
    return error


def _plain(value: object) -> Any:
    with suppress(TypeError, ValueError):
        if len(text := json.dumps(value, allow_nan=False)) <= MAX_ATTRIBUTE_BYTES:
            return json.loads(text)
    return None


def _path(kind: type) -> str:
    # A class that is made at run time can share its name with its base, so the bases' count tells them apart.
    return f"{kind.__module__}:{kind.__qualname__}:{len(kind.__mro__)}"


def _find(path: str, base: type) -> type[Any] | None:
    """Looks in the class's module, and then among the subclasses of `base`, which has those defined in functions."""
    module, name, _ = path.split(":")
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    named = found if isinstance(found, type) else None
    if named is not None and _path(named) == path:
        return named
    pending = [base]
    while pending:
        kind = pending.pop()
        if _path(kind) == path:
            return kind
        pending.extend(type.__subclasses__(kind))
    return named
