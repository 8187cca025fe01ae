"""An agent of each framework gets its knowledge, memory and skills from `app.add` alone."""

import json

from chat import Chat
from sample_agents import SYSTEM
from scripted_model import call, results, script, text_of

import everturn
from everturn.testing import wait_until

ANN = everturn.Principal("ann")
SKILL = b"---\nname: hems\ndescription: Shortens trousers.\n---\nFold twice."


def test_the_model_gets_the_sources_and_their_tools_and_the_history_keeps_no_memory(
    everturn_project, framework, model
):
    def search(query: str) -> str:
        """Searches the web."""
        return "from the web"

    def make_app():
        app = everturn.App()
        app.add("tailor", framework.agent(tools=[]), knowledge=["shop"], skills=["shop"], memory=True)
        app.add("own", framework.agent(tools=[framework.tool(search)]), knowledge=["shop"])
        return app

    client = everturn_project.client
    client.request("PUT", "folders/shop/files/returns.md", b"Parcels go back within a month.")
    client.request("PUT", "folders/shop/files/hems/SKILL.md", SKILL)
    client.write_memory("ann", "Lives in Lyon.")
    everturn_project.start(make_app)
    chat = Chat(everturn_project, "tailor")
    client.set_conversation(chat.id, instructions="Ann has the gold plan.", principal=ANN)
    chat.ask("Hello")
    wait_until(lambda: list(client.search("parcel", folder="shop")))

    calls = [
        call("search", query="parcel"),
        call("read_skill", name="hems"),
        call("remember", text="Wears size 38."),
        call("read_skill", name="darts"),
    ]
    message = script(*calls, "Done.")
    assert chat.ask(message) == "Done."
    request = model.requests(message)[-1]
    system, said = (
        "\n".join(text_of(each) for each in request["messages"] if each["role"] == role)
        for role in ("system", "user")
    )
    assert all(text in system for text in (SYSTEM, "gold plan", "Shortens trousers."))
    assert (system.count("Lyon"), said.count("Lyon")) == (0, 1)
    offered = {tool["function"]["name"]: tool["function"] for tool in request["tools"]}
    assert sorted(offered) == ["edit_memory", "read_memory", "read_skill", "remember", "search"]
    assert offered["search"]["parameters"]["required"] == ["query"]
    found, skill, _, missing = results(request)
    assert ("within a month" in found, "Fold twice." in skill, "failed" in missing) == (True, True, True)
    assert [status for _, status in chat.calls] == ["succeeded", "succeeded", "succeeded", "failed"]

    client.edit_memory("ann", "Lyon", "Nice")
    message = script("Hello again.")
    chat.ask(message)
    sent = json.dumps(model.requests(message)[0]["messages"][:3])
    assert ("Lyon" in sent, "Nice" in sent, "size 38" in sent) == (False, True, True)

    message = script(call("search", query="parcel"), "Done.")
    Chat(everturn_project, "own").ask(message, principal=ANN)
    request = model.requests(message)[-1]
    assert (len(request["tools"]), results(request)) == (1, ["from the web"])
    assert "Nice" not in json.dumps(request)
