"""Callers that keep talking while something is done to the release, and what they saw."""

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from uuid import uuid4

from checks import PATIENCE_SECONDS, Failure, expect, wait_for
from vendors import ANSWER_SECONDS, Vendors, answer_to

CALLERS = 12
PROJECT = "/v1/projects/default"


@dataclass
class Api:
    url: str
    token: str

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Repeats a request that got 503, as a client should, since a busy machine can make a broker slow."""
        key = str(uuid4()) if "/messages" in path else None
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return self.call_once(method, path, body, key)
            except ConnectionError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def call_once(self, method: str, path: str, body: Any, key: str | None) -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        if key:
            headers["Idempotency-Key"] = key
        data = None if body is None else json.dumps(body).encode()
        url = self.url + (path if path.startswith("/v1/") else PROJECT + path)
        try:
            with urlopen(Request(url, data, headers, method=method), timeout=PATIENCE_SECONDS) as response:
                return json.loads(response.read() or "null")
        except HTTPError as error:
            problem = f"{method} {path}:\n{error.code} {error.read().decode()}"
            raise (ConnectionError if error.code == 503 else Failure)(problem) from None

    def list(self, path: str) -> list[Any]:
        page = self.call("GET", path)
        items = list(page["items"])
        while page["next"]:
            page = self.call("GET", f"{path}{'&' if '?' in path else '?'}cursor={page['next']}")
            items += page["items"]
        return items

    def say(self, conversation: str, text: str, agent: str = "default") -> str:
        """Returns the reply, and fails unless the turn succeeds."""
        turn = self.call("POST", f"/conversations/{conversation}/messages?wait=true", {"text": text, "agent": agent})
        expect(turn["status"], "succeeded", f"the turn {turn}")
        return str(turn["text"])


@dataclass
class Outcome:
    turns: int = 0
    longest_seconds: float = 0
    repeated_calls: int = 0
    errors: list[str] = field(default_factory=list)


class Load:
    def __init__(self, api: Api, vendors: Vendors) -> None:
        self.api = api
        self.vendors = vendors
        self.sent: list[list[str]] = [[] for _ in range(CALLERS)]

    def during(self, action: Callable[[], None]) -> Outcome:
        """Fails unless every turn succeeds with the right text."""
        outcome, stop = Outcome(), threading.Event()
        repeated_before = self.repeated_calls()
        with ThreadPoolExecutor(CALLERS) as pool:
            callers = [pool.submit(self.talk, caller, outcome, stop) for caller in range(CALLERS)]

            def wait_for_a_turn_each() -> None:
                goals = [len(sent) + 1 for sent in self.sent]
                wait_for(
                    "every caller to be answered",
                    lambda: all(len(self.sent[n]) >= goals[n] or callers[n].done() for n in range(CALLERS)),
                )

            try:
                wait_for_a_turn_each()
                action()
                wait_for_a_turn_each()
            finally:
                stop.set()
            outcome.turns = sum(caller.result() for caller in callers)
        outcome.repeated_calls = self.repeated_calls() - repeated_before
        return outcome

    def talk(self, caller: int, outcome: Outcome, stop: threading.Event) -> int:
        sent, turns = self.sent[caller], 0
        # Out of step, so that calls are at every stage at any moment.
        time.sleep(ANSWER_SECONDS * caller / CALLERS)
        while not stop.is_set():
            text, began = f"{caller}.{len(sent)}", time.monotonic()
            turn = self.send(caller, text, outcome)
            expect((turn["status"], turn["text"]), ("succeeded", answer_to(text)), f"the turn {turn}")
            outcome.longest_seconds = max(outcome.longest_seconds, time.monotonic() - began)
            sent.append(text)
            turns += 1
        return turns

    def send(self, caller: int, text: str, outcome: Outcome) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                path = f"/conversations/load-{caller}/messages?wait=true"
                return self.api.call_once("POST", path, {"text": text}, text)
            except (OSError, HTTPException) as error:
                outcome.errors.append(str(error))
                time.sleep(1)
        raise Failure(f"the message {text} was never answered: {outcome.errors[-1]}")

    def repeated_calls(self) -> int:
        with self.vendors.lock:
            return sum(self.vendors.model_calls[text] - 1 for sent in self.sent for text in sent)

    def expect_all_stored(self) -> int:
        for caller, sent in enumerate(self.sent):
            stored = [turn["text"] for turn in self.api.list(f"/conversations/load-{caller}/turns")]
            expect(stored[::-1], [answer_to(text) for text in sent], f"the turns of caller {caller}")
        return sum(map(len, self.sent))
