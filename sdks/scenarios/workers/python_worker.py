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
app.tool(name="look", repeatable=True)(act)


@app.agent(name="scholar", knowledge=["shop"], skills=["shop"], memory=True)
@app.agent(tools=["act"])
async def script(turn: everturn.Turn) -> everturn.Reply:
    record("script")
    return everturn.Reply("", await follow(turn, json.loads(turn.text)))


app.run()
