"""The outcome of a step, which has one form whether the step has just run or is read back."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ._codec import as_stored
from ._errors import StepFailed, Uncertain
from ._values import JSON, Resolved

log = logging.getLogger("everturn")

CODE_CHARACTERS = 64
MESSAGE_BYTES = 4000


class NotStorable(Exception):
    """A function has returned a value that cannot be written as JSON."""


@dataclass
class Outcome:
    body: dict[str, JSON]
    """These are the fields of a finish, or of a `done` answer."""
    cause: BaseException | None = None

    def unwrap(self) -> JSON:
        if error := self.body.get("error"):
            if self.body.get("uncertain"):
                raise Uncertain(error["message"], error["code"]) from self.cause
            raise StepFailed(error["code"], error["message"]) from self.cause
        result = self.body.get("result")
        return Resolved(result or "") if self.body.get("resolved") else result


def fault(code: str, message: str) -> dict[str, str]:
    message = message.encode(errors="replace")[:MESSAGE_BYTES].decode(errors="ignore")
    return {"code": code[:CODE_CHARACTERS], "message": message or code}


def fault_of(error: BaseException) -> dict[str, str]:
    # Task groups wrap the one exception that matters.
    while len(inner := getattr(error, "exceptions", [])) == 1 and isinstance(inner[0], BaseException):
        error = inner[0]
    if isinstance(error, StepFailed | Uncertain):
        return fault(error.code, error.message)
    return fault(type(error).__name__, str(error))


def _is_uncertain(error: BaseException) -> bool:
    inner = [each for each in getattr(error, "exceptions", []) if isinstance(each, BaseException)]
    return isinstance(error, Uncertain) or any(map(_is_uncertain, inner))


def not_stored(name: str, kind: str, reason: object) -> dict[str, JSON]:
    message = (
        f"The step {name!r} ran, but its result cannot be stored: {reason}. Return JSON data, a dataclass or a "
        "pydantic model, and keep large values elsewhere and return their address."
    )
    log.error("%s", message)
    return {"error": fault("result_not_stored", message), "uncertain": kind != "model"}


async def outcome_of(run: Callable[[], Awaitable[JSON]], name: str, kind: str, most_bytes: int) -> Outcome:
    try:
        result = await run()
    except NotStorable as error:
        return Outcome(not_stored(name, kind, error), error.__cause__)
    except (Exception, SystemExit) as error:
        log.debug("The step %r raised an exception.", name, exc_info=error)
        return Outcome(
            {"error": fault_of(error), "uncertain": kind != "model" and _is_uncertain(error)}, error
        )
    try:
        return Outcome({"result": as_stored(result, most_bytes)})
    except (TypeError, ValueError, RecursionError) as error:
        return Outcome(not_stored(name, kind, error), error)
