"""The exceptions that the package raises."""

import json
from typing import Any


class EverturnError(Exception):
    """The base of this package's exceptions."""


class StepFailed(EverturnError):
    """A step has failed. It is raised alike on the first run and on a replay, but only the first has a `__cause__`.

    `code` is the name of the exception's class, or a reason of Everturn's such as `rejected` or `timeout`.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Uncertain(EverturnError):
    """A step may or may not have taken effect. Raise it from a tool or a step to say so yourself.

    It is not a `StepFailed`, so that code which tries a failed step again does not repeat this one.
    """

    def __init__(
        self, message: str = "Nobody knows whether this took effect.", code: str = "uncertain"
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class TurnFailed(EverturnError):
    """A turn whose reply was asked for has failed or was cancelled."""

    def __init__(self, turn: dict[str, Any]) -> None:
        super().__init__(turn)
        error = turn.get("error") or {}
        self.turn = turn
        self.code: str = error.get("code", turn["status"])
        self.message: str = error.get("message", "The turn ended without a reply.")

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class InvalidSignature(EverturnError):
    """A request to an HTTP tool was not signed by Everturn, or has been changed."""


class Unavailable(EverturnError):
    """The gateway cannot be reached."""


class ApiError(EverturnError):
    """The gateway has refused a request. Match on `code`, which is stable."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)
        self.status = status
        self.problem = problem
        self.code: str = problem.get("code", "unknown")
        self.detail: str = problem.get("detail", "")

    def __str__(self) -> str:
        return f"{self.detail} ({self.status} {self.code})"


class InvalidRequest(ApiError):
    """The request is malformed or too large."""


class Unauthorized(ApiError):
    """The token is not valid, or does not allow this."""


class NotFound(ApiError):
    """What the request names does not exist."""


class Conflict(ApiError):
    """The request does not fit what is stored."""


class RateLimited(ApiError):
    """There have been too many requests."""


_BY_STATUS = {
    400: InvalidRequest,
    401: Unauthorized,
    403: Unauthorized,
    404: NotFound,
    409: Conflict,
    413: InvalidRequest,
    429: RateLimited,
}


def api_error(status: int, body: bytes) -> ApiError:
    """Reads a refusal, which is not JSON if a proxy wrote it."""
    try:
        problem = json.loads(body)
    except ValueError:
        problem = None
    if not isinstance(problem, dict):
        problem = {"detail": body[:200].decode(errors="replace")}
    return _BY_STATUS.get(status, ApiError)(status, problem)
