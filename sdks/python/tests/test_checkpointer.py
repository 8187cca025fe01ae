import asyncio
import operator
import os
from typing import Annotated

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from typing_extensions import TypedDict

import everturn
from everturn.testing import wait_until


class State(TypedDict, total=False):
    notes: Annotated[list[str], operator.add]
    document: bytes


class CountingClient(everturn.Client):
    """It has a token of the scope `work`, and counts the events that it reads."""

    def __init__(self, project):
        super().__init__(project.dev.url, project.client.issue_token("work")["token"], project.name)
        self.events = 0

    def _one(self, coroutine):
        answer = super()._one(coroutine)
        self.events += len(answer["items"]) if answer else 0
        return answer

    def _many(self, generator):
        for event in super()._many(generator):
            self.events += 1
            yield event


def graph(node, client=None):
    builder = StateGraph(State).add_node("node", node).add_edge(START, "node")
    return builder.compile(checkpointer=everturn.langgraph.Checkpointer(client))


THREAD = {"configurable": {"thread_id": "a/thread"}}


def test_langgraphs_conformance_suite_passes(everturn_project):
    client = CountingClient(everturn_project)

    @checkpointer_test(name="Everturn")
    async def checkpointer():
        yield everturn.langgraph.Checkpointer(client)

    results = asyncio.run(validate(checkpointer)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    passed = {name for name, result in results.items() if result.tests_passed}
    assert passed == {"put", "put_writes", "get_tuple", "list", "delete_thread"}


def test_another_process_resumes_an_interrupted_graph_and_sees_a_deletion(everturn_project):
    def ask(state):
        return {"notes": [interrupt("Sure?")]}

    first, second = (graph(ask, CountingClient(everturn_project)) for _ in range(2))
    assert first.invoke({"notes": ["hello"]}, THREAD)["__interrupt__"][0].value == "Sure?"
    assert second.invoke(Command(resume="yes"), THREAD) == {"notes": ["hello", "yes"]}
    assert first.get_state(THREAD).values == {"notes": ["hello", "yes"]}
    second.checkpointer.delete_thread("a/thread")
    assert first.get_state(THREAD).values == {}


def test_reading_the_latest_checkpoint_costs_the_same_in_a_long_thread(everturn_project):
    client = CountingClient(everturn_project)
    notes, costs = graph(lambda state: {"notes": ["seen"]}, client), []
    for _ in range(6):
        before = client.events
        notes.invoke({"notes": []}, THREAD, durability="sync")
        costs.append(client.events - before)
    assert len(set(costs[1:])) == 1
    assert notes.get_state(THREAD).values == {"notes": ["seen"] * 6}


def test_a_value_larger_than_a_request_is_split_and_not_stored_again(everturn_project):
    client, document = CountingClient(everturn_project), os.urandom(3_300_000)
    notes = graph(lambda state: {"notes": [str(len(state["document"]))]}, client)
    notes.update_state(THREAD, {"document": document})
    values = f"streams/{notes.checkpointer._store('a/thread').paths[1]}"
    mark = client.request("POST", values, {"events": [{"type": "test/mark", "payload": {}}]})["items"][0][
        "offset"
    ]
    assert notes.invoke({"notes": []}, THREAD) == {"document": document, "notes": ["3300000"]}
    assert sum(len(event["payload"]) for event in client.items(values, cursor=mark)) < 100_000


def test_a_thread_written_in_a_turn_is_removed_with_its_conversation(everturn_project):
    app, notes = everturn.App(), graph(lambda state: {"notes": ["seen"]})

    @app.agent
    async def default(turn):
        return await notes.ainvoke({"notes": [turn.text]}, {"configurable": {"thread_id": turn.conversation}})

    everturn_project.start(app)
    client = everturn_project.client
    client.ask("c", "one")
    assert client.ask("c", "two")["output"] == {"notes": ["one", "seen", "two", "seen"]}
    paths = everturn.langgraph.Checkpointer(client)._store("c").paths
    assert all(list(client.items(f"streams/{path}")) for path in paths)
    client.delete("conversations", "c")
    wait_until(lambda: not any(list(client.items(f"streams/{path}")) for path in paths))


def test_listing_needs_a_thread():
    with pytest.raises(ValueError, match="thread_id"):
        next(everturn.langgraph.Checkpointer().list(None))
