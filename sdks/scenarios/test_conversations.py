"""An agent that is written as code asks, is steered, and hands its conversation over."""

import base64
import json

from harness import World, until

SEATS = {"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]}


def test_a_question_is_awaited_with_no_process_and_its_answer_is_checked(world: World) -> None:
    worker = world.start()
    orders = [{"ask_user": "Which?", "choices": ["Red", "Blue"]}, *[{"ask_user": "Seats?", "schema": SEATS}] * 2]
    turn = world.run({"step": "a"}, *orders)
    question = turn.waiting("question")
    assert (question["question"], question["choices"]) == ("Which?", ["Red", "Blue"])
    world.parked()
    worker.kill()

    answers = [world.send("Blue", "c", answers=question["id"])]
    world.start()
    for text in ["4", '{"seats": "many"}']:
        assert answers[-1].waiting("question")["schema"] == SEATS
        answers.append(world.send(text, "c"))
    *fitting, misfit = turn.results()
    assert (fitting, misfit["failed"]) == (["did a", "Blue", {"seats": 4}], "answer_invalid")
    assert [answer.ended()["agent"] for answer in answers] == ["script"] * 3
    assert world.counts("a") == [1]


def test_steering_messages_are_given_once_and_at_the_same_place_in_a_replay(world: World) -> None:
    world.start()
    holds = [{"step": name, "does": "hold"} for name in "ab"]
    turn = world.run(
        {"think": "m"}, holds[0], {"think": "m"}, {"think": "m"}, holds[1], {"take": 1}, {"take": 1}, {"wait_for": "go"}
    )
    world.reached("a")
    steering = [world.send(text, "c", policy="steer") for text in ["Left.", "No, right."]]
    world.open("a")
    world.reached("b")
    file = {"name": "map.txt", "media_type": "text/plain", "data": base64.b64encode(b"North").decode()}
    steering.append(world.send("See this.", "c", policy="steer", attachments=[file]))
    world.open("b")
    turn.waiting("signal")
    turn.signal("go")

    given = ["Left.", "No, right."]
    assert turn.results() == [[[], []], "did a", [given, given], [[], []], "did b", [["See this.", "North"]], [], None]
    assert len({each.ended()["ended_at"] for each in [turn, *steering]}) == 1
    assert [call["tool"] for call in turn.calls()].count("take_messages") == 3
    assert world.counts("script") == [2]


def test_cancelling_a_turn_that_has_joined_stops_the_code(world: World) -> None:
    world.start()
    turn = world.run({"ask_user": "Sure?"}, {"step": "a", "does": "watch"})
    turn.waiting("question")
    answer = world.send("Yes.", "c")
    world.reached("a")
    answer.cancel()
    turn.ended("cancelled")
    world.reached("a stopped")


def test_a_model_hands_a_turn_to_code_and_the_code_hands_it_back(world: World) -> None:
    world.start()
    world.api("PUT", "/agents/declared", {"handoffs": ["clerk"]})
    message = 'call transfer_to_clerk {"reason": "A refund."}'
    turn = world.send(message, "c", agent="declared")
    turn.waiting("signal")
    said = turn.read()["text"]
    assert (turn.read()["agent"], json.loads(said)) == ("clerk", [message, ["declared", "", {"reason": "A refund."}]])
    turn.signal("go")
    ended = turn.ended()
    assert (ended["agent"], ended["text"].startswith(f"{said}\n\n")) == ("declared", True)

    handed = world.run({"say": "One moment."}, {"hand_off": "declared"}, conversation="d").ended()
    assert (handed["agent"], handed["text"].startswith("One moment.\n\n")) == ("declared", True)
    assert world.run({"step": "never"}, conversation="d").ended()["agent"] == "declared"


def test_the_history_says_who_wrote_each_reply(world: World) -> None:
    world.start()
    world.send("Hello.", "c", agent="default").ended()
    world.api("POST", "/conversations/c/pause")
    for text in ["Anyone?", "Please?"]:
        world.send(text, "c")
    world.api("POST", "/conversations/c/replies", {"text": "I am here.", "name": "Ann"})
    world.api("POST", "/conversations/c/replies", {"text": "Goodbye."})
    world.api("POST", "/conversations/c/resume")

    speakers, history = world.run({"show": "speakers"}, {"show": "history"}).results()
    assert [each[:3] for each in speakers] == [
        ["Hello.", "default", None],
        ["Anyone?", None, None],
        ["Please?", None, {"name": "Ann"}],
        ["", None, {}],
    ]
    assert [past["reply"] for past in history[1:]] == ["", "I am here.", "Goodbye."]


def test_a_background_tool_reports_progress_while_the_chat_goes_on_and_its_result_starts_a_turn(world: World) -> None:
    world.start()
    turn = world.call("export", name="rows", does="report")
    turn.ended()
    progress = until(lambda: (it := turn.calls()[0].get("progress", {})).get("fraction") == 1 and it, "the last report")
    assert progress["message"].startswith("100 rows é")
    assert world.send("Hello.", "c").ended()["text"]

    world.open("rows")
    call = turn.call_with("succeeded")
    assert (call["background"], call["show_result"], call["result"]) == (True, True, "did rows")
    until(
        lambda: "background call" in world.api("GET", "/conversations/c/turns")["items"][0]["text"], "the result's turn"
    )
