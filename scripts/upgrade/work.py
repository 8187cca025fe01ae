"""Stores finished and open work with the old release, and checks what the new release makes of it."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from harness.checks import require, require_text, until
from harness.fakes import SECRET, Fakes
from harness.site import Api, Site

from .broker import stream_paths

SCHEDULE_DELAY = timedelta(seconds=30)
TOOLS = ["refund", "job", "slow", "lookup"]
# These conversations are at rest, so the API must show the same turns for them after an upgrade.
FINISHED = ["long", "plain"]


def send(api: Api, conversation: str, text: str, agent: str = "default") -> None:
    api.call("POST", f"conversations/{conversation}/messages", {"text": text, "agent": agent})


def replies(api: Api, conversation: str) -> list[str]:
    """Waits until all the conversation's turns have ended, and returns their texts with the oldest first."""

    def ended() -> list[Any] | None:
        turns = api.items(f"conversations/{conversation}/turns")
        return turns if all(turn["status"] in ("succeeded", "failed", "cancelled") for turn in turns) else None

    turns = until(f"the turns of {conversation} to end", ended)
    require(f"the unsuccessful turns of {conversation}", [each for each in turns if each["status"] != "succeeded"], [])
    return [turn["text"] for turn in reversed(turns)]


def ask(api: Api, conversation: str, text: str, agent: str = "default") -> str:
    send(api, conversation, text, agent)
    return replies(api, conversation)[-1]


def scheduled_replies(api: Api) -> list[str]:
    until("the schedule to fire", lambda: "fired" in [each["status"] for each in api.items("schedules/soon/history")])
    return replies(api, "reminded")


def only_call(api: Api, conversation: str) -> Any:
    calls = api.items(f"conversations/{conversation}/calls")
    require(f"the number of calls in {conversation}", len(calls), 1)
    return calls[0]


def count_events(api: Api, path: str, event_type: str) -> int:
    return sum(event["type"] == event_type for event in api.items(f"streams/{path}"))


@dataclass
class Work:
    """Remembers what the old release stored and showed."""

    fakes: Fakes
    approval: Any = None
    due_at: datetime | None = None
    daily_at: str = ""
    has_unanswered_message: bool = False
    events: dict[tuple[str, str], list[Any]] = field(default_factory=dict)
    turns: dict[str, list[Any]] = field(default_factory=dict)

    def store(self, api: Api) -> None:
        api.call("PUT", "secrets/shop", {"value": SECRET})
        for name in TOOLS:
            tool = {"kind": "http", "url": f"{self.fakes.url}/tools/{name}", "approval": name == "refund"}
            api.call("PUT", f"tools/{name}", tool | {"headers": {"Authorization": "Bearer {{secret:shop}}"}})
        api.call("PUT", "agents/default", {"tools": TOOLS})
        api.call("POST", "streams/app/orders/17", {"events": [{"type": "shop/ordered", "payload": {"cents": 500}}]})
        self.store_finished_work(api)
        self.store_compacted_conversation(api)
        self.store_open_work(api)
        self.store_schedules(api)

    def store_finished_work(self, api: Api) -> None:
        require("a reply", ask(api, "plain", "#first call lookup"), "the tool said: result of lookup")
        require("a reply", ask(api, "removed", "#private"), "re #private")
        api.call("DELETE", "conversations/removed")

    def store_compacted_conversation(self, api: Api) -> None:
        api.call("PUT", "agents/brief", {"context_window": 8000})
        for number in range(1, 30):
            ask(api, "long", f"#fact-{number} {'word ' * 400}", "brief")
            if count_events(api, "conversations/long", "agent/compaction-requested"):
                break
        until("the summary", lambda: count_events(api, "conversations/long", "agent/compaction-settled"))
        # A wide window rules out a second compaction, which would move the cut.
        api.call("PUT", "agents/brief", {"context_window": 100_000})
        ask(api, "long", "#before", "brief")
        marks = [mark for _, mark in self.fakes.histories("#before")[0]]
        require("whether the old release shows the summary", "SUMMARY-1" in marks, True)
        require("whether it has cut the oldest message", "#fact-1" in marks, False)
        require("whether it has kept the newest", f"#fact-{number}" in marks, True)

    def store_open_work(self, api: Api) -> None:
        for tool in ["refund", "job", "slow"]:
            send(api, tool, f"#{tool} call {tool}")
        send(api, "thinking", "#thinking")
        (self.approval,) = until("the approval", lambda: api.items("approvals?status=pending"))
        until("the job to be accepted", lambda: count_events(api, "conversations/job", "tool/call-deferred"))
        until("the slow call to be in flight", lambda: self.fakes.calls("slow"))
        until("the model call to be in flight", lambda: self.fakes.histories("#thinking"))

    def store_schedules(self, api: Api) -> None:
        self.due_at = datetime.now(UTC).replace(microsecond=0) + SCHEDULE_DELAY
        api.call("PUT", "schedules/soon", {"at": self.due_at.isoformat(), "conversation": "reminded", "text": "#due"})
        api.call("PUT", "schedules/daily", {"every_seconds": 86400, "conversation": "daily", "text": "#daily"})
        # A timer that has left the worker's memory is only in the fleet's records, which the upgrade has to keep.
        until("the schedule to wait for its timer", lambda: "schedules/soon" in str(api.call("GET", "/v1/fleet")))

    def store_unanswered_message(self, api: Api) -> None:
        """Call this once no agent runs."""
        send(api, "unanswered", "#unanswered")
        self.has_unanswered_message = True
        require("its turn", [each["status"] for each in api.items("conversations/unanswered/turns")], ["queued"])

    def remember(self, site: Site, api: Api) -> None:
        self.events = {stream: read_events(api, *stream) for stream in stream_paths(site.broker_url)}
        require("whether the streams were found", bool(self.events.get(("default", "app/orders/17"))), True)
        require("the schedule's firings before the upgrade", api.items("schedules/soon/history"), [])
        self.turns = {name: api.items(f"conversations/{name}/turns") for name in FINISHED}
        self.daily_at = api.call("GET", "schedules/daily")["next_at"]

    def check_events(self, api: Api, *, may_have_grown: bool) -> None:
        for stream, before in self.events.items():
            after = read_events(api, *stream)
            require(f"the events of {stream}", after[: len(before)] if may_have_grown else after, before)

    def check(self, site: Site, api: Api, *, is_restored: bool = False) -> None:
        """Finishes the open work with the new release, whose workers must be running."""
        self.fakes.released.set()
        self.check_finished_work(api)
        self.check_compacted_conversation(api)
        if is_restored:
            self.check_restored_calls(api)
            self.report_job(api)
        else:
            self.check_approval(api)
            require("the job's status before its report", only_call(api, "job")["status"], "running")
            self.report_job(api)
            require_text("the reply after the job", replies(api, "job")[0], "shipped")
        self.check_call_in_flight(api)
        self.check_open_turns(api)
        self.check_new_turns(api)
        self.check_schedules(api)
        sent = {tool: [each.authorization for each in self.fakes.calls(tool)] for tool in TOOLS}
        once = [f"Bearer {SECRET}"]
        expected = {"refund": [] if is_restored else once, "job": once, "slow": once, "lookup": once * 2}
        require("the requests that the tools got", sent, expected)
        self.check_events(api, may_have_grown=True)
        site.verify("new")

    def check_finished_work(self, api: Api) -> None:
        for name in FINISHED:
            turns = api.items(f"conversations/{name}/turns")
            require(f"the turns of {name}", list(map(gist, turns)), list(map(gist, self.turns[name])))
        require("the removed conversation", api.send("GET", "conversations/removed")[0], 404)
        listed = {each["id"] for each in api.items("conversations")} - {"reminded", "unanswered"}
        require("the conversations", listed, {*FINISHED, "refund", "job", "slow", "thinking"})

    def check_compacted_conversation(self, api: Api) -> None:
        require("a reply", ask(api, "long", "#after", "brief"), "re #after")
        expected = [*self.fakes.histories("#before")[0], ("assistant", "#before"), ("user", "#after")]
        require("the history that the model is shown", self.fakes.histories("#after"), [expected])
        require("the number of summaries", self.fakes.summaries, 1)

    def check_approval(self, api: Api) -> None:
        pending = [(each["id"], each["expires_at"]) for each in api.items("approvals?status=pending")]
        require("the pending approvals", pending, [(self.approval["id"], self.approval["expires_at"])])
        require("the refunds before the approval", self.fakes.calls("refund"), [])
        api.call("POST", f"approvals/{self.approval['id']}", {"verdict": "approve"})
        require("the replies after the approval", replies(api, "refund"), ["the tool said: result of refund"])

    def check_restored_calls(self, api: Api) -> None:
        """The original installation may have made these calls after the backup, so none may be made again."""
        for name in ["refund", "job", "slow"]:
            replies(api, name)
            call = only_call(api, name)
            require(f"the call of {name}", (call["status"], call["error"]["code"]), ("uncertain", "restored"))
        status, _ = api.send("POST", f"approvals/{self.approval['id']}", {"verdict": "approve"})
        require("the answer to a late approval", status, 409)

    def report_job(self, api: Api) -> None:
        api.call("POST", urlsplit(self.fakes.calls("job")[0].callback).path, {"result": "shipped"})
        call = only_call(api, "job")
        require("the job's status", call["status"], "succeeded")
        require_text("the job's result", call["result"], "shipped")

    def check_call_in_flight(self, api: Api) -> None:
        replies(api, "slow")
        require("the call that was in flight", only_call(api, "slow")["status"], "uncertain")
        until("it to be listed", lambda: any(each["tool"] == "slow" for each in api.items("calls?status=uncertain")))

    def check_open_turns(self, api: Api) -> None:
        require("the replies to the interrupted turn", replies(api, "thinking"), ["re #thinking"])
        if self.has_unanswered_message:
            require("the replies to the unanswered message", replies(api, "unanswered"), ["re #unanswered"])
            require("its model calls", self.fakes.histories("#unanswered"), [[("user", "#unanswered")]])

    def check_new_turns(self, api: Api) -> None:
        require("a new call", ask(api, "fresh", "#fresh call lookup"), "the tool said: result of lookup")
        for name in ["plain", "refund", "job", "slow", "thinking", "removed"]:
            require(f"a new reply in {name}", ask(api, name, f"#new-{name}"), f"re #new-{name}")
        require("the history after a removal", self.fakes.histories("#new-removed"), [[("user", "#new-removed")]])

    def check_schedules(self, api: Api) -> None:
        require("the replies to the schedule", scheduled_replies(api), ["re #due"])
        firings = api.items("schedules/soon/history")
        require("the firings", [datetime.fromisoformat(each["due_at"]) for each in firings], [self.due_at])
        was_early = datetime.fromisoformat(firings[0]["created_at"]) < datetime.fromisoformat(firings[0]["due_at"])
        require("whether the schedule fired early", was_early, False)
        require("the daily schedule's next time", api.call("GET", "schedules/daily")["next_at"], self.daily_at)


def gist(turn: Any) -> list[object]:
    """Leaves out the usage, to which a release may add fields."""
    return [turn[name] for name in ["id", "status", "text", "agent", "created_at", "ended_at"]]


def read_events(api: Api, project: str, path: str) -> list[Any]:
    return api.items(f"/v1/projects/{project}/streams/{path}")
