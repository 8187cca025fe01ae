"""Running blocking functions beside the event loop.

The standard library's pool is small, so slow tools would starve each other, and it keeps a process from exiting.
This one starts a daemon thread whenever none is idle. The worker's slots bound how many there are.
"""

import asyncio
import contextvars
import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")
IDLE_SECONDS = 60

_idle: list[SimpleQueue[Callable[[], None]]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def spawn(job: Callable[[], None]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        Thread(target=_serve, args=(inbox,), name="everturn", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            inbox.get(timeout=IDLE_SECONDS)()
        except Empty:
            # If the inbox is gone from the list, a job is on its way to it.
            with suppress(ValueError):
                _idle.remove(inbox)
                return
        else:
            _idle.append(inbox)


def notify(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: object) -> None:
    """Runs a callback on the loop, from any thread, unless the loop has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


def settle(future: asyncio.Future[Any], result: object = None, error: BaseException | None = None) -> None:
    """Completes a future from any thread, unless it has been cancelled."""

    def complete() -> None:
        if future.done():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    notify(future.get_loop(), complete)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    context = contextvars.copy_context()

    def job() -> None:
        try:
            settle(future, context.run(function))
        except StopIteration as error:
            # A future refuses this exception, and would never complete.
            settle(future, error=RuntimeError(f"The function raised {error!r}."))
        except BaseException as error:
            settle(future, error=error)

    spawn(job)
    return future


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function, whether it is sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(lambda: function(*args, **kwargs))
    return await result if inspect.isawaitable(result) else result
