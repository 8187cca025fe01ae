"""The scenarios' worker in Python. The README says what it must do."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import everturn

FOLDER = Path(os.environ["SCENARIO_FOLDER"])
VARIANT = os.environ["SCENARIO_VARIANT"]


def record(name: str) -> None:
    effect: dict[str, Any] = {"name": name, "pid": os.getpid()}
    if step := everturn.current_step():
        user = step.principal and step.principal.user
        effect |= {"key": step.idempotency_key, "approved": step.approved, "user": user}
    with (FOLDER / "effects").open("a") as effects:
        effects.write(json.dumps(effect) + "\n")


def is_open(name: str) -> bool:
    return (FOLDER / f"open-{name}").exists()


def block(name: str) -> None:
    while not is_open(name):
        time.sleep(0.05)


async def hold(name: str) -> None:
    while not is_open(name):
        await asyncio.sleep(0.05)


async def act(name: str, does: str = "return", cents: int = 0) -> Any:
    """Records an effect."""
    record(name)
    match does:
        case "fail":
            raise ValueError(f"no {name}")
        case "unknown":
            raise everturn.Uncertain(f"maybe {name}")
        case "hold":
            await hold(name)
        case "report":
            for done in range(101):
                (everturn.current_step() or everturn.Context()).progress(
                    f"{done} rows " + "é" * 300, fraction=done / 100
                )
            await hold(name)
        case "block":
            block(name)
        case "watch":
            step = everturn.current_step()
            while step and not step.cancelled.is_set():
                await asyncio.sleep(0.05)
            record(f"{name} stopped")
        case "data":
            return {"name": name, "list": [1, 2.5, None, "é😀"]}
        case "opaque":
            return object()
        case "huge":
            return "x" * (3 << 20)
    return f"did {name}"


async def words(name: str) -> AsyncIterator[str]:
    record(name)
    yield f"é😀 {VARIANT} begins, "
    await hold(name)
    yield "and ends."


def sources(turn: everturn.Turn) -> list[Any]:
    return [turn.instructions, turn.timezone, turn.memory, [skill.name for skill in turn.skills]]


async def quote(name: str, known: list[Any]) -> list[Any]:
    await act(name, "hold")
    return known


async def think(turn: everturn.Turn, name: str) -> Any:
    given: list[str] = []

    async def ask(_: everturn.ModelStep) -> list[str]:
        return given

    return [await turn.run_model(turn.key(name), ask, on_message=lambda message: given.append(message.text)), given]


async def choose(turn: everturn.Turn, name: str, editable: bool) -> Any:
    async def run() -> Any:
        step = everturn.current_step()
        return await act(**(step and step.edited_arguments or {"name": name}))

    return await turn.run_tool(turn.key(name), "act", {"name": name}, run, editable=editable)


async def perform(turn: everturn.Turn, order: dict[str, Any]) -> Any:
    match order:
        case {"step": name}:
            step = everturn.Step(name, repeatable=order.get("repeatable", False), approval=order.get("approval", False))
            return await turn.step(step, act, name, order.get("does", "return"), order.get(VARIANT, 0))
        case {"sleep": seconds}:
            await turn.sleep(seconds)
        case {"wait_for": name}:
            return await turn.wait_for(name, timeout=order.get("timeout"))
        case {"call": tool}:
            return await turn.call(tool, **order["arguments"])
        case {"ask": agent}:
            return await turn.ask(agent, order["task"])
        case {"ask_user": question}:
            return await turn.ask_user(question, choices=order.get("choices", ()), schema=order.get("schema"))
        case {"take": _}:
            return [
                [it.text, *[(await file.read()).decode() for file in it.files]] for it in await turn.take_messages()
            ]
        case {"think": name}:
            return await think(turn, name)
        case {"choose": name}:
            return await choose(turn, name, order["editable"])
        case {"hand_off": agent}:
            await turn.hand_off(agent, "It is yours.")
        case {"say": text}:
            await turn.say(text)
        case {"stream": name}:
            return await turn.stream(name, words, name)
        case {"parallel": branches}:
            way = -1 if VARIANT == "second" else 1
            return (await asyncio.gather(*(follow(turn, branch) for branch in branches[::way])))[::way]
        case {"stubborn": orders}:
            for _ in range(3):
                try:
                    return await follow(turn, orders)
                except BaseException:  # noqa: BLE001, S112 (swallowing is what this order is for)
                    continue
        case {"save": items}:
            turn.save_history("scenario", items, replaces=order.get("replaces", False))
        case {"show": "history"}:
            return [{"reply": past.reply, "status": past.status, "items": past.items or []} for past in turn.history]
        case {"show": "speakers"}:
            return [
                [past.text, past.agent, past.person, [call["name"] for call in past.calls]] for past in turn.history
            ]
        case {"show": "handoff"}:
            return turn.handoff and [turn.handoff.agent, turn.handoff.reply, turn.handoff.calls[-1]["arguments"]]
        case {"show": "files"}:
            return [[file.name, (await file.read()).decode()] for file in turn.files]
        case {"show": "sources"}:
            return sources(turn)
        case {"quote": name}:
            return await turn.step(everturn.Step(name, repeatable=True), quote, name, sources(turn))
        case {"cite": query}:
            return (await turn.search(query, only="documents"))[0]["path"]
        case {"remember": text}:
            return await turn.remember(text)
        case {"read_skill": name}:
            return await turn.read_skill(name)
        case {"raise": message}:
            raise ValueError(message)
    return None


async def follow(turn: everturn.Turn, orders: list[dict[str, Any]]) -> list[Any]:
    results = []
    for order in orders:
        try:
            results.append(await perform(turn, order))
        except everturn.StepFailed as error:
            results.append({"failed": error.code, "message": error.message})
        except everturn.Uncertain as error:
            results.append({"uncertain": error.code, "message": error.message})
    return results


app = everturn.App(slots=int(os.environ["SCENARIO_SLOTS"]))
app.tool(approval=lambda cents: cents > 5000)(act)
app.tool(name="look", repeatable=True, read_only=True)(act)
large = {"properties": {"cents": {"minimum": 100}}, "required": ["cents"]}
app.tool(name="export", background=True, show_result=True, approval_when=large)(act)


@app.guard
def screen(on: str, text: str = "", arguments: dict[str, Any] | None = None) -> everturn.Verdict:
    judged = json.dumps(arguments) if on == "call" else text
    if f"{on}-block" in judged:
        return everturn.Verdict.block("It is rude.", text="Not here.")
    if f"{on}-ask" in judged:
        return everturn.Verdict.ask("It is odd.")
    if f"{on}-throw" in judged:
        raise ValueError("The guard is broken.")
    if f"{on}-secret" in judged:
        hidden = judged.replace(f"{on}-secret", "hidden")
        return everturn.Verdict.rewrite(json.loads(hidden) if on == "call" else hidden)
    return everturn.Verdict.allow()


guards = [
    everturn.Guard("screen", "message"),
    everturn.Guard("screen", "call", ["act"]),
    everturn.Guard("screen", "reply"),
]


@app.agent(name="guarded", tools=["act"], guards=guards)
@app.agent(name="scholar", knowledge=["shop"], skills=["shop"], memory=True)
@app.agent(tools=["act"], handoffs=["declared"])
async def script(turn: everturn.Turn) -> everturn.Reply:
    record("script")
    orders = json.loads(turn.text)
    results = await follow(turn, orders)
    return everturn.Reply("", None if turn.agent == "guarded" and "say" in orders[-1] else results)


@app.agent(handoffs=["declared"])
async def clerk(turn: everturn.Turn) -> None:
    await turn.say(json.dumps([turn.text, await perform(turn, {"show": "handoff"})]))
    await turn.wait_for("go")
    await turn.hand_off("declared")


app.run()
