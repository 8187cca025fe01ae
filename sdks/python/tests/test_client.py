import asyncio
import contextlib
import datetime
import queue
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import everturn
from everturn.testing import wait_until


def test_a_message_is_answered_streamed_and_listed(everturn_project):
    # The id needs encoding, and httpx would take the text's separator for the end of a line.
    client, conversation = everturn_project.client, "a/b c?"
    turn = client.send(conversation, "one\u2028two", files=[("a.txt", "text/plain", b"three")])
    events = list(client.stream(conversation, turn["id"]))
    assert "".join(event.delta for event in events) == events[-1].text == events[-1].data["text"] != ""
    later = [client.ask(conversation, text)["id"] for text in "ab"]
    assert [each["id"] for each in client.turns(conversation, limit=1)] == [*later[::-1], turn["id"]]


def test_context_memory_and_search_are_reached_by_name(everturn_project):
    client, ann = everturn_project.client, {"user": "a/n n", "tenant": "acme"}
    client.set_conversation("c", instructions="Be formal.", timezone="Europe/Paris", principal=ann)
    changed = client.set_conversation("c", instructions="")
    assert (changed.get("instructions"), changed["timezone"]) == (None, "Europe/Paris")
    client.ask("c", "My parcel is late")
    soon = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=1)
    assert wait_until(lambda: list(client.search("parcels", until=soon, **ann)))[0]["conversation"] == "c"
    assert list(client.conversations(since=soon.date() + datetime.timedelta(days=1))) == []

    client.request("PUT", "folders/shop/files/a.md", b"Parcels go back within a month.")
    assert wait_until(lambda: list(client.search("parcel", folder="shop")))[0]["path"] == "a.md"
    wait_until(lambda: client.folder_index("shop")["files"] == 1)
    assert client.skills("shop") == {"skills": [], "problems": []}

    client.write_memory(text="Lives in Lyon.", **ann)
    client.edit_memory(old="Lyon", new="Nice", **ann)
    assert client.memory(**ann)["files"][0]["lines"][0]["text"] == "Lives in Nice."
    assert client.memory(ann["user"])["files"] == []
    client.delete_memory(**ann)
    assert client.memory(**ann)["files"] == []


def test_a_declaration_sets_and_clears_sources_and_may_not_hide_their_tools(everturn_project):
    def declare(**fields):
        client.request("POST", "work/declare", {"protocol": 1, "agents": [{"name": "a", **fields}]})
        return client.get("agents", "a")

    client = everturn_project.client
    assert declare(memory=True, consolidate_memory=True)["consolidate_memory"] is True
    assert not declare(tools=["search"]).get("memory")
    with pytest.raises(everturn.InvalidRequest, match="names search, which comes with"):
        declare(tools=["search"], knowledge=["shop"])


def test_the_async_client_has_the_same_calls(everturn_project):
    async def main():
        async with everturn.AsyncClient(
            everturn_project.dev.url, everturn_project.dev.token, everturn_project.name
        ) as client:
            turn = await client.send("c", "Hello")
            events = [event async for event in client.stream("c", turn["id"])]
            assert [each["text"] async for each in client.turns("c")] == [events[-1].text]
            with pytest.raises(everturn.NotFound):
                await client.wait("other", "2")
            # The sync client works on a thread whose loop is running, as in a notebook.
            assert everturn_project.client.wait("c", turn["id"]) == events[-1].data

    asyncio.run(main())


def test_a_reset_replaces_the_text_so_far(everturn_project):
    client = everturn_project.client
    turn = client.send("c", "Hello", policy="external")["id"]
    client.request("POST", f"conversations/c/turns/{turn}/deltas", {"at": 0, "text": "Good\u2028night"})
    events = client.stream("c", turn)
    assert next(events).text == "Good\u2028night"
    client.request("POST", f"conversations/c/turns/{turn}/end", {"text": "Hi"})
    assert [(event.type, event.text) for event in events] == [("reset", "Hi"), ("done", "Hi")]


def test_a_wait_can_time_out_and_a_turn_can_be_cancelled(everturn_project):
    client = everturn_project.client
    turn = client.send("c", "Hello", policy="external")["id"]
    with pytest.raises(TimeoutError):
        client.wait("c", turn, timeout=0.1)
    client.cancel("c", turn)
    assert client.wait("c", turn)["status"] == "cancelled"


def test_refusals_have_types_and_codes(everturn_project):
    client = everturn_project.client
    assert (
        client.send("c", "a", idempotency_key="k")["id"] == client.send("c", "a", idempotency_key="k")["id"]
    )
    with pytest.raises(everturn.Conflict) as conflict:
        client.send("c", "b", idempotency_key="k")
    assert conflict.value.code == "idempotency_conflict"
    with pytest.raises(everturn.InvalidRequest, match="colour"):
        client.send("c", "a", colour="red")
    with pytest.raises(ValueError, match="cannot be part of a URL"):
        client.delete("agents", "..")

    issued = client.issue_token("run")
    narrow = everturn.Client(client.url, issued["token"], client.project)
    assert narrow.ask("d", "Hello")["status"] == "succeeded"
    client.revoke_token(issued["id"])
    with pytest.raises(everturn.Unauthorized):
        narrow.send("d", "Hello")


def test_only_a_request_that_is_safe_to_repeat_is_repeated_after_a_cut_connection():
    keys = []

    class HangsUp(BaseHTTPRequestHandler):
        def do_POST(self):
            keys.append(self.headers["Idempotency-Key"])
            if len(keys) == 3:
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(204)
                self.end_headers()

    with serving(HangsUp) as url:
        client = everturn.Client(url, "token")
        with pytest.raises(everturn.Unavailable):
            client.issue_token("run")
        client.send("c", "Hello")
    assert keys[0] is None and keys[1] == keys[2] is not None


def test_a_real_calls_signature_is_verified_and_a_changed_request_is_refused(everturn_dev):
    received = queue.Queue()

    class Tool(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put(
                (self.headers["Everturn-Signature"], self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(204)
            self.end_headers()

    # Only the default project may call a private address.
    with everturn.Client(everturn_dev.url, everturn_dev.token, "default") as client, serving(Tool) as url:
        audience = f"{url}/refund"
        client.put("tools", "refund", {"kind": "http", "url": audience})
        client.put("agents", "signed", {"tools": ["refund"]})
        client.ask("signed", 'call refund {"cents": 5}', agent="signed", principal={"user": "ann"})
    signature, body = received.get_nowait()

    def verify(signature=signature, body=body, audience=audience):
        return everturn.verify_signature(signature, body, audience, url=everturn_dev.url, project="default")

    assert (verify()["tool"], verify()["principal"]) == ("refund", {"user": "ann"})
    header, claims, proof = signature.split(".")
    for change in [
        {"body": body.replace(b"5", b"9")},
        {"audience": f"{url}/other"},
        {"signature": f"{header}.{claims}.{'B' if proof[0] == 'A' else 'A'}{proof[1:]}"},
        {"signature": "nonsense"},
        {"signature": None},
    ]:
        with pytest.raises(everturn.InvalidSignature):
            verify(**change)


@contextlib.contextmanager
def serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_a_user_uploads_reads_and_follows_a_conversation_that_a_person_takes_over(everturn_project):
    client, data = everturn_project.client, b'{"order": 17}'
    token = client.issue_token("chat", principal=everturn.Principal("ann"))["token"]
    with everturn.Client(client.url, token, client.project) as ann:
        upload = ann.upload("c", "order.json", "application/json", data)
        ann.ask("c", "See this.", uploads=[upload["id"]], timeout=60)
        assert [conversation["id"] for conversation in ann.conversations()] == ["c"]
        asked, answered = ann.messages("c", limit=1)
        assert ann.message_file("c", asked["id"], 0) == data
        page = ann.latest_messages("c", limit=1)
        assert page["items"] == [answered]
        assert ann.latest_messages("c", limit=1, cursor=page["next"])["items"] == [asked]

        assert client.pause("c")["paused"]
        client.reply("c", "I will look.", name="Bob")
        events = ann.follow("c", after=page["position"], timeout=60)
        reply = next(event.data for event in events if event.type == "message")
        assert (reply["text"], reply["person"]) == ("I will look.", {"name": "Bob"})
        events.close()

        client.put("agents", "billing", {})
        client.hand_off("c", "billing")
        assert not client.resume("c")["paused"]
        assert ann.ask("c", "Thanks.", timeout=60)["agent"] == "billing"
