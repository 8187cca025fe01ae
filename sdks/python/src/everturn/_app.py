"""The agents and tools that a process serves."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar, overload

from ._build import build_of
from ._errors import ApiError, EverturnError, Unauthorized
from ._gateway import Gateway
from ._guards import Guard, check_parameters
from ._settings import Settings
from ._tool import Approval, Tool
from ._turn import Turn, answer
from ._worker import PROTOCOL, Handler, Worker

log = logging.getLogger("everturn")

F = TypeVar("F", bound=Callable[..., Any])
A = TypeVar("A", bound=Callable[[Turn], Any])

# Each framework's top-level package, and the module of ours that adapts its agents.
ADAPTERS = {
    "pydantic_ai": "pydantic_ai",
    "agents": "openai_agents",
    "langgraph": "langchain",
    "langchain": "langchain",
    "langchain_core": "langchain",
}


class App:
    """Collects agents and tools, declares them, and works on their turns and calls.

    `url`, `token` and `project` default to `EVERTURN_URL`, `EVERTURN_TOKEN` and `EVERTURN_PROJECT`, and then to the
    running `everturn dev`. `build` names the version of your code, and defaults to `EVERTURN_BUILD` or a digest of your
    source files. `slots` is how many turns and calls may run at once.
    """

    def __init__(
        self,
        *,
        url: str | None = None,
        token: str | None = None,
        project: str | None = None,
        build: str | None = None,
        slots: int = 64,
    ) -> None:
        if slots < 1:
            raise ValueError("An app needs at least one slot.")
        self._connection = (url, token, project)
        self._build = build
        self._slots = slots
        self._handlers: dict[tuple[str, str], Handler] = {}
        self._declaration: dict[str, Any] = {"protocol": PROTOCOL, "agents": [], "tools": []}
        self._modules: set[str] = set()

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        approval: Approval = False,
        approval_when: dict[str, Any] | None = None,
        background: bool = False,
        show_result: bool = False,
        read_only: bool = False,
        repeatable: bool = False,
        user_may_approve: bool = False,
        approval_expiry_seconds: int | None = None,
        timeout_seconds: int | None = None,
    ) -> Callable[[F], F]: ...

    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        approval: Approval = False,
        approval_when: dict[str, Any] | None = None,
        background: bool = False,
        show_result: bool = False,
        read_only: bool = False,
        repeatable: bool = False,
        user_may_approve: bool = False,
        approval_expiry_seconds: int | None = None,
        timeout_seconds: int | None = None,
    ) -> Any:
        """Offers a function as a tool to the project's agents, and returns it unchanged.

        `approval` may be a function, which takes any of the tool's parameters by name. `approval_when` is a JSON
        Schema of the arguments that need approval. With `background`, a model's turn goes on while the function runs,
        and the result starts another. With `show_result`, the conversation's user is shown the result.
        `read_only` says that the function changes nothing, so that an evaluation may run it.
        """
        options = {
            "approval_when": approval_when,
            "background": background,
            "show_result": show_result,
            "read_only": read_only,
            "user_may_approve": user_may_approve,
            "approval_expiry_seconds": approval_expiry_seconds,
            "timeout_seconds": timeout_seconds,
        }

        def add(function: F) -> F:
            tool = Tool(function, name or function.__name__, description, approval, repeatable, options)
            self._register("call", tool.declaration, tool.answer, function)
            return function

        return add if function is None else add(function)

    @overload
    def guard(self, function: F, /) -> F: ...

    @overload
    def guard(
        self, /, *, name: str | None = None, timeout_seconds: int | None = None
    ) -> Callable[[F], F]: ...

    def guard(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        timeout_seconds: int | None = None,
    ) -> Any:
        """Offers a function as a tool that agents can name in their `guards`, and returns it unchanged.

        It returns a `Verdict`. To judge a message or a reply it takes any of `on`, `text` and `files`, and to judge a call
        any of `on`, `tool` and `arguments`. If it raises an exception, what it judges is blocked.
        """

        def add(function: F) -> F:
            check_parameters(name or function.__name__, function)
            return self.tool(name=name, repeatable=True, timeout_seconds=timeout_seconds)(function)

        return add if function is None else add(function)

    @overload
    def agent(self, function: A, /) -> A: ...

    @overload
    def agent(
        self,
        /,
        *,
        name: str | None = None,
        tools: Sequence[str] = (),
        knowledge: Sequence[str] = (),
        skills: Sequence[str] = (),
        memory: bool = False,
        consolidate_memory: bool = False,
        handoffs: Sequence[str] = (),
        guards: Sequence[Guard] = (),
    ) -> Callable[[A], A]: ...

    def agent(
        self,
        function: Callable[[Turn], Any] | None = None,
        /,
        *,
        name: str | None = None,
        tools: Sequence[str] = (),
        knowledge: Sequence[str] = (),
        skills: Sequence[str] = (),
        memory: bool = False,
        consolidate_memory: bool = False,
        handoffs: Sequence[str] = (),
        guards: Sequence[Guard] = (),
    ) -> Any:
        """Makes a function an agent, and returns it unchanged. The options are those of `add`."""

        def add(function: A) -> A:
            self.add(
                name or function.__name__,
                function,
                tools=tools,
                knowledge=knowledge,
                skills=skills,
                memory=memory,
                consolidate_memory=consolidate_memory,
                handoffs=handoffs,
                guards=guards,
            )
            return function

        return add if function is None else add(function)

    def add(
        self,
        name: str,
        agent: object,
        *,
        tools: Sequence[str] = (),
        knowledge: Sequence[str] = (),
        skills: Sequence[str] = (),
        memory: bool = False,
        consolidate_memory: bool = False,
        handoffs: Sequence[str] = (),
        guards: Sequence[Guard] = (),
        **options: Any,
    ) -> None:
        """Adds an agent of pydantic-ai, the OpenAI Agents SDK or LangChain, or a function of a turn.

        `tools` names the project's tools that it may use with `Turn.call`. `knowledge` names the folders that it can
        search, and `skills` those that hold its skills. With `memory` it remembers each user, and
        `consolidate_memory` has that shortened in the background. `handoffs` names the agents that it may hand the
        conversation to, and `guards` judge its messages, calls and replies.
        """
        packages = (base.__module__.partition(".")[0] for base in type(agent).__mro__)
        if adapter := next((ADAPTERS[package] for package in packages if package in ADAPTERS), None):
            function = import_module(f"everturn.{adapter}").adapt(agent, **options)
        elif not callable(agent):
            raise TypeError(
                f"The agent {name!r} is a {type(agent).__name__}. Pass an agent of pydantic-ai, the OpenAI Agents SDK "
                "or LangChain, or a function that takes an everturn.Turn."
            )
        elif options:
            raise TypeError(f"The agent {name!r} is a function, which takes no {', '.join(options)}.")
        else:
            function = agent
        declaration = {
            "name": name,
            "tools": _names(tools),
            "knowledge": _names(knowledge),
            "skills": _names(skills),
            "memory": memory,
            "consolidate_memory": consolidate_memory,
            "handoffs": _names(handoffs),
            "guards": [{"tool": it.tool, "on": it.on, "tools": _names(it.tools)} for it in guards],
        }
        self._register("turn", declaration, partial(answer, agent=function), function)

    def run(self) -> None:
        """Works until SIGTERM or Ctrl-C, and then lets the running steps finish. A second signal stops it at once."""
        if not log.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("everturn: %(message)s"))
            log.addHandler(handler)
            log.setLevel(log.level or logging.INFO)
        try:
            asyncio.run(self._serve_until_signalled())
        except EverturnError as error:
            raise SystemExit(f"everturn: {error}") from None

    async def serve(self, stop: asyncio.Event | None = None) -> None:
        """Works on the running event loop, and handles no signals.

        Once `stop` is set, the running steps finish and this returns. Cancelling it cuts them off, as a crash does.
        """
        if not self._handlers:
            raise EverturnError("The app has no agents and no tools. Add them before you run it.")
        stop = stop or asyncio.Event()
        gateway = Gateway(Settings.find(*self._connection))
        build = self._build or os.environ.get("EVERTURN_BUILD") or build_of(self._modules)
        worker = Worker(gateway, self._handlers, build, self._slots)
        stopping = asyncio.create_task(stop.wait())
        stopping.add_done_callback(lambda _: worker.drain())
        declaring = asyncio.create_task(gateway.ask("/declare", self._declaration))
        try:
            await asyncio.wait([declaring, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not stop.is_set():
                declaring.result()
                names = ", ".join(name for _, name in self._handlers)
                log.info("Serving %s for %s, as build %s.", names, gateway.settings.url, build)
                await worker.run()
        except ApiError as error:
            raise EverturnError(_explain(error, gateway.settings)) from error
        finally:
            declaring.cancel()
            stopping.cancel()
            gateway.close()

    async def _serve_until_signalled(self) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(number: int, _frame: object) -> None:
            for each in previous:
                signal.signal(each, signal.SIG_DFL)
            loop.call_soon_threadsafe(stop.set)

        previous: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                # The loop's own handler wakes it whichever thread the signal is delivered to.
                with suppress(NotImplementedError):
                    loop.add_signal_handler(number, lambda: None)
                previous[number] = signal.signal(number, on_signal)
        try:
            await self.serve(stop)
        finally:
            for each, handler in previous.items():
                signal.signal(each, handler)

    def _register(self, kind: str, declaration: dict[str, Any], handler: Handler, function: object) -> None:
        group, name = "agents" if kind == "turn" else "tools", declaration["name"]
        if (kind, name) in self._handlers:
            raise ValueError(f"Two of the app's {group} are named {name!r}.")
        self._handlers[kind, name] = handler
        self._declaration[group].append(declaration)
        self._modules.add(getattr(function, "__module__", None) or "__main__")


def _names(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _explain(error: ApiError, settings: Settings) -> str:
    if isinstance(error, Unauthorized):
        remedy = f" Set EVERTURN_TOKEN to a token of the scope `work` for the project {settings.project!r}."
    elif error.code in ("not_found", "unknown"):
        remedy = " Check EVERTURN_URL, and upgrade Everturn if it is older than this package."
    else:
        remedy = ""
    return f"The gateway at {settings.url} refused this worker: {error}.{remedy}"
