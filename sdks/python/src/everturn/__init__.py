"""Durable agents and tools in Python, and the client of Everturn's API."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._context import Context, ModelStep, Principal, StepContext, current_step, current_turn
from ._errors import (
    ApiError,
    Conflict,
    EverturnError,
    InvalidRequest,
    InvalidSignature,
    NotFound,
    RateLimited,
    StepFailed,
    TurnFailed,
    Unauthorized,
    Unavailable,
    Uncertain,
)
from ._guards import Guard, Verdict
from ._values import JSON, BuiltInTool, PastTurn, Reply, Resolved, Skill, Step, repeatable
from ._version import __version__

# These are imported on first use, so that a program pays only for the libraries that it needs.
_LAZY_NAMES = {
    "App": "_app",
    "AsyncClient": "_client",
    "Attachment": "_turn",
    "Client": "_client",
    "ConversationEvent": "_client",
    "Message": "_turn",
    "Turn": "_turn",
    "TurnEvent": "_client",
    "verify_signature": "_signature",
}
_LAZY_MODULES = {"langchain", "langgraph", "openai_agents", "pydantic_ai", "testing"}

if TYPE_CHECKING:
    from ._app import App
    from ._client import AsyncClient, Client, ConversationEvent, TurnEvent
    from ._signature import verify_signature as verify_signature
    from ._turn import Attachment, Message, Turn
else:

    def __getattr__(name):
        if name in _LAZY_MODULES:
            return import_module(f".{name}", __name__)
        if name in _LAZY_NAMES:
            return getattr(import_module(f".{_LAZY_NAMES[name]}", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "JSON",
    "ApiError",
    "App",
    "AsyncClient",
    "Attachment",
    "BuiltInTool",
    "Client",
    "Conflict",
    "Context",
    "ConversationEvent",
    "EverturnError",
    "Guard",
    "InvalidRequest",
    "InvalidSignature",
    "Message",
    "ModelStep",
    "NotFound",
    "PastTurn",
    "Principal",
    "RateLimited",
    "Reply",
    "Resolved",
    "Skill",
    "Step",
    "StepContext",
    "StepFailed",
    "Turn",
    "TurnEvent",
    "TurnFailed",
    "Unauthorized",
    "Unavailable",
    "Uncertain",
    "Verdict",
    "__version__",
    "current_step",
    "current_turn",
    "repeatable",
]
