"""A function that is offered as a tool."""

import inspect
import json
import logging
import typing
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from ._codec import CONFIG
from ._context import STEP, Context, ModelStep
from ._docstrings import describe
from ._errors import StepFailed, Uncertain
from ._lease import Lease, Work
from ._threads import invoke
from ._turn import storable
from ._values import JSON, is_repeatable

log = logging.getLogger("everturn")

Approval = bool | Callable[..., Any]


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Tool:
    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        description: str | None,
        approval: Approval,
        repeatable: bool,
        options: dict[str, JSON],
    ) -> None:
        self.function = function
        self._approval = approval
        self._repeatable = repeatable or is_repeatable(function)
        self._parameters = inspect.signature(function).parameters
        self._contexts: list[str] = []
        summary, descriptions = describe(inspect.getdoc(function) or "")
        try:
            config = ConfigDict(**CONFIG) | ConfigDict(extra="forbid")
            self._model = create_model("Arguments", __config__=config, **self._fields(name, descriptions))
            schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        except (PydanticUserError, NameError) as error:
            raise TypeError(f"The parameters of the tool {name!r} have no JSON Schema: {error}") from error
        del schema["title"]
        self._approval_reads = self._read_by_approval(name)
        declaration = {
            "name": name,
            "description": summary if description is None else description,
            "parameters": schema,
            "repeatable": self._repeatable,
            "approval": not callable(approval) and bool(approval),
            **options,
        }
        self.declaration = {field: value for field, value in declaration.items() if value or value == {}}

    async def answer(self, lease: Lease) -> None:
        """Carries out a call. Arguments that are invalid, or that the approval rule cannot judge, fail it."""
        begin: dict[str, JSON] = {"key": "call", "kind": "tool"}
        refusal: Exception | None = None
        try:
            arguments = self._validate(lease.offer.get("arguments") or {})
            if callable(self._approval):
                known = arguments | dict.fromkeys(self._contexts, lease.context("call"))
                asked = {name: known[name] for name in self._approval_reads}
                if await invoke(_call_by_name(self._approval, asked)):
                    begin["approval"] = True
        except Exception as error:
            refusal = error

        async def run(_: ModelStep) -> JSON:
            if refusal:
                raise refusal
            known = arguments | dict.fromkeys(self._contexts, STEP.get())
            return storable(await invoke(_call_by_name(self.function, known)))

        try:
            await lease.step(Work(begin, run, repeatable=self._repeatable))
        except (StepFailed, Uncertain) as error:
            log.warning(
                "A call to %r did not succeed: %s", lease.offer["name"], error, exc_info=error.__cause__
            )

    def _fields(self, tool: str, descriptions: dict[str, str]) -> dict[str, Any]:
        hints = typing.get_type_hints(self.function, include_extras=True)
        fields: dict[str, Any] = {}
        for name, parameter in self._parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(
                    f"The tool {tool!r} takes {parameter}, which a model cannot fill. Name each parameter."
                )
            hint = hints.get(name, Any)
            if hint in (Context, Context | None):
                self._contexts.append(name)
                continue
            # The field has a prefix, because a parameter may have a name that pydantic reserves, such as `schema`.
            about = (
                Field(alias=name, description=descriptions[name])
                if name in descriptions
                else Field(alias=name)
            )
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"p_{name}"] = (Annotated[hint, about], default)
        return fields

    def _read_by_approval(self, tool: str) -> list[str]:
        """Returns the tool's parameters that the approval rule takes."""
        if not callable(self._approval):
            return []
        reads: list[str] = []
        for name, parameter in inspect.signature(self._approval).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                reads += self._parameters
            elif name in self._parameters:
                reads.append(name)
            elif parameter.default is parameter.empty:
                raise TypeError(
                    f"The approval rule of the tool {tool!r} takes {name!r}, which is not one of the tool's "
                    f"parameters: {', '.join(self._parameters)}."
                )
        return reads

    def _validate(self, arguments: JSON) -> dict[str, Any]:
        try:
            model = self._model.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
            raise StepFailed("invalid_arguments", "; ".join(problems)) from None
        return {name.removeprefix("p_"): value for name, value in model}


def _call_by_name(function: Callable[..., Any], arguments: dict[str, Any]) -> Callable[[], Any]:
    """Binds arguments to a function, also to the parameters that it takes only by position."""
    named = dict(arguments)
    parameters = inspect.signature(function).parameters.values()
    positional = [named.pop(each.name) for each in parameters if each.kind is each.POSITIONAL_ONLY]
    return partial(function, *positional, **named)
