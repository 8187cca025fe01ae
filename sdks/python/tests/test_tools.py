import asyncio
import datetime
import enum
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

import everturn
from everturn._docstrings import describe
from everturn.testing import record_effect, wait_until


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str


def call(client, text, conversation="c", **options):
    """Has the demo model make one call, and returns that call."""
    client.ask(conversation, f"call {text}", **options)
    return list(client.calls(conversation))[-1]


def test_a_signature_becomes_a_schema_and_arguments_arrive_in_their_types(everturn_project):
    app = everturn.App()

    @app.tool(timeout_seconds=30)
    def ship(
        to: Address,
        day: datetime.date,
        /,
        context: everturn.Context,
        schema: Speed = Speed.SLOW,
        boxes: Annotated[int, Field(ge=1)] = 1,
    ) -> Address:
        """Ships an order.

        Args:
            day: When it leaves.
        """
        assert context is everturn.current_step()
        return Address(city=f"{to.city} {day:%A} {schema.name} {boxes} {context.principal.user}")

    everturn_project.start(app)
    client = everturn_project.client
    declared = client.get("tools", "ship")
    assert (declared["description"], declared["timeout_seconds"]) == ("Ships an order.", 30)
    properties = declared["parameters"]["properties"]
    assert set(properties) == {"to", "day", "schema", "boxes"}
    assert properties["day"] == {"type": "string", "format": "date", "description": "When it leaves."}
    assert (properties["boxes"]["minimum"], sorted(declared["parameters"]["required"])) == (1, ["day", "to"])

    client.put("agents", "default", {"tools": ["ship"]})
    arguments = '{"to": {"city": "Oslo"}, "day": "2027-01-04", "schema": "fast"}'
    made = call(client, f"ship {arguments}", principal=everturn.Principal("ann"))
    assert made["result"] == '{"city":"Oslo Monday FAST 1 ann"}'
    refused = call(client, 'ship {"to": {"city": "Oslo"}, "day": "soon"}')
    assert refused["status"] == "failed" and "day" in refused["error"]["message"]


def test_a_call_does_not_run_if_its_approval_rule_raises(everturn_project):
    app = everturn.App()

    @app.tool(approval=lambda cents: 1 / cents > 1)
    def refund(order: str, cents: int) -> None:
        record_effect(order)

    everturn_project.start(app)
    everturn_project.client.put("agents", "default", {"tools": ["refund"]})
    assert (
        call(everturn_project.client, 'refund {"order": "a", "cents": 0}')["error"]["code"]
        == "ZeroDivisionError"
    )
    assert call(everturn_project.client, 'refund {"order": "b", "cents": 5}')["status"] == "succeeded"
    assert everturn_project.effects == ["b"]


def test_many_sync_steps_block_at_the_same_time(everturn_project):
    # This is more than the standard library's pool has threads.
    count = 40
    app, barrier = everturn.App(), threading.Barrier(count)

    @app.agent
    async def default(turn):
        return sorted(
            await asyncio.gather(*(turn.step("meet", lambda: barrier.wait(60)) for _ in range(count)))
        )

    everturn_project.start(app)
    assert everturn_project.client.ask("c", "Go")["output"] == list(range(count))


def test_a_worker_with_one_slot_takes_its_calls_in_turn(everturn_project):
    app, lock = everturn.App(slots=1), threading.Lock()

    @app.tool
    def alone() -> None:
        assert lock.acquire(blocking=False)
        record_effect("ran")
        lock.release()

    everturn_project.start(app)
    everturn_project.client.put("agents", "default", {"tools": ["alone"]})
    for conversation in "abcd":
        everturn_project.client.send(conversation, "call alone {}")
    wait_until(lambda: everturn_project.effects == ["ran"] * 4)


@pytest.mark.parametrize(
    "parameters",
    [
        "Args:\n    order (str): The order's\n        id.\n    cents: How much.",
        ":param str order: The order's\n    id.\n:param cents: How much.",
        "Parameters\n----------\norder : str\n    The order's\n    id.\ncents\n    How much.",
    ],
)
def test_a_docstring_describes_parameters_in_any_usual_style(parameters):
    assert describe(f"Refunds.\n\nBe sure first.\n\n{parameters}") == (
        "Refunds.\n\nBe sure first.",
        {"order": "The order's id.", "cents": "How much."},
    )


def test_a_function_that_cannot_be_a_tool_is_refused_when_it_is_added():
    def refund(cents: int): ...
    def spread(*orders): ...
    def opaque(lock: threading.Thread): ...

    app = everturn.App()
    with pytest.raises(TypeError, match="takes 'amount', which is not one of the tool's parameters: cents"):
        app.tool(approval=lambda amount: True)(refund)
    with pytest.raises(TypeError, match=r"'spread' takes \*orders"):
        app.tool(spread)
    with pytest.raises(TypeError, match="'opaque' have no JSON Schema"):
        app.tool(opaque)
    app.tool(refund)
    with pytest.raises(ValueError, match="tools are named 'refund'"):
        app.tool(refund)
