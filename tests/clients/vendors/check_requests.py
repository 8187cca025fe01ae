"""Checks request bodies against the request types in the vendors' own packages.

Reads a JSON list of {"format", "body", "anthropic_version"}, and prints a JSON list with each one's problem, or null.
"""

import collections.abc
import functools
import json
import sys
import types
import typing
import warnings
from typing import Any, Literal

import httpx2
import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google import genai
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

REQUEST_TYPES = {
    "OpenAi": CompletionCreateParamsStreaming,
    "Responses": ResponseCreateParamsStreaming,
    "Anthropic": MessageCreateParamsStreaming,
}
WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired)
LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)

Path = tuple[str | int, ...]
Problem = tuple[Path, str]


@functools.cache
def fields_of(typed_dict: Any) -> dict[str, Any]:
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def is_required(field: Any) -> bool:
    origin = typing.get_origin(field)
    return origin is typing.Required or (origin is typing.Annotated and is_required(typing.get_args(field)[0]))


def is_list(origin: Any) -> bool:
    # Each package has a `SequenceNotStr` of its own.
    return origin in LISTS or getattr(origin, "__name__", "") == "SequenceNotStr"


def find_problem(value: Any, expected: Any, path: Path) -> Problem | None:
    """Walks a JSON value beside its type.

    Pydantic is not used here because it checks an `Iterable` lazily, after it has chosen a branch of a union.
    """
    origin, arguments = typing.get_origin(expected), typing.get_args(expected)
    if isinstance(expected, typing_extensions.TypeAliasType):
        return find_problem(value, expected.__value__, path)
    if origin in WRAPPERS:
        return find_problem(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        return find_problem_in_union(value, arguments, path)
    if typing_extensions.is_typeddict(expected) and isinstance(value, dict):
        return find_problem_in_object(value, fields_of(expected), path)
    if is_list(origin) and isinstance(value, list):
        return first(find_problem(item, arguments[0], (*path, index)) for index, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return first(find_problem(item, arguments[1], (*path, key)) for key, item in value.items())
    if origin is Literal:
        fits = any(type(value) is type(literal) and value == literal for literal in arguments)
    else:
        fits = expected is object or type(value) is expected or (expected is float and type(value) is int)
    return None if fits else (path, f"{json.dumps(value)[:80]} is not {str(expected)[:200]}")


def find_problem_in_union(value: Any, branches: tuple[Any, ...], path: Path) -> Problem | None:
    problems = []
    for branch in branches:
        problem = find_problem(value, branch, path)
        if problem is None:
            return None
        problems.append(problem)
    # The branch that was meant is the one that got furthest without failing on its tag.
    return max(problems, key=lambda problem: len(problem[0]) - (problem[0][-1:] in (("type",), ("role",))) / 2)


def find_problem_in_object(value: dict[str, Any], fields: dict[str, Any], path: Path) -> Problem | None:
    for key in sorted(value, key=lambda key: key not in ("type", "role")):
        if key not in fields:
            return (*path, key), "unknown key"
        if problem := find_problem(value[key], fields[key], (*path, key)):
            return problem
    return first(((*path, key), "missing") for key in fields if key not in value and is_required(fields[key]))


def first(problems: collections.abc.Iterable[Problem | None]) -> Problem | None:
    return next(filter(None, problems), None)


@functools.cache
def gemini_client() -> genai.Client:
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={}))
    options = genai.types.HttpOptions(base_url="http://127.0.0.1", httpx_client=httpx2.Client(transport=transport))
    return genai.Client(api_key="unused", http_options=options)


def check_gemini(body: dict[str, Any]) -> str | None:
    """Google's types refuse unknown keys, and its client refuses the fields that only Vertex AI takes."""
    settings = {key: value for key, value in body.items() if key not in ("contents", "generationConfig")}
    if unknown := settings.keys() - {"systemInstruction", "tools", "toolConfig", "safetySettings"}:
        return f"{unknown.pop()}: unknown key"
    generation = body.get("generationConfig", {})
    try:
        with warnings.catch_warnings():
            # An unknown member of an enumeration is only a warning.
            warnings.simplefilter("error", UserWarning)
            genai.types.GenerationConfig.model_validate_json(json.dumps(generation))
            config = genai.types.GenerateContentConfig.model_validate_json(json.dumps(settings | generation))
            contents: Any = [genai.types.Content.model_validate_json(json.dumps(one)) for one in body["contents"]]
        gemini_client().models.generate_content(model="any", contents=contents, config=config)
    except (ValueError, UserWarning) as error:
        return str(error)
    return None


def check(request: dict[str, Any]) -> str | None:
    if request["format"] == "Gemini":
        return check_gemini(request["body"])
    body = request["body"]
    if request["anthropic_version"] == "2023-06-01":
        # The package describes a later version of the API, which has removed these settings.
        body = {key: value for key, value in body.items() if key not in ("temperature", "top_p", "top_k")}
    problem = find_problem(body, REQUEST_TYPES[request["format"]], ())
    return problem and f"{'.'.join(map(str, problem[0]))}: {problem[1]}"


if __name__ == "__main__":
    json.dump([check(request) for request in json.load(sys.stdin)], sys.stdout)
