"""OpenAI's package and its Agents SDK, LangChain and Pydantic AI against a gateway.

tests/src/clients/openai.rs runs this. It also plays the model, which obeys the last message.
"""

import asyncio
import json
import os
import re
import time
import unittest
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import agents
import openai
import pydantic_ai
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

PROJECT = os.environ["OPENAI_BASE_URL"].removesuffix("/openai")
client = openai.OpenAI(max_retries=0, timeout=90, _strict_response_validation=True)
responses, completions = client.responses, client.chat.completions

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
CHAT_WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
TWO_CALLS = 'call weather {"city":"Oslo"};weather {"city":"Rome"}'
PIXELS = "data:image/png;base64,iVBORw0KGgo="


class Total(BaseModel):
    total: int


def native(path):
    headers = {"Authorization": f"Bearer {client.api_key}"}
    with urllib.request.urlopen(urllib.request.Request(f"{PROJECT}/{path}", headers=headers)) as answer:
        return json.load(answer)


def is_stored(conversation):
    try:
        return bool(native(f"conversations/{conversation}"))
    except urllib.error.HTTPError as error:
        assert error.code == 404, error
        return False


def asked_of(answer):
    """The options that the agent was given with an answer's message."""
    events = native(f"streams/conversations/{conversation_of(answer)}")["items"]
    return [it["payload"] for it in events if it["type"] == "conversation/message-received"][-1]["client"]["options"]


def user(text):
    return {"role": "user", "content": text}


def complete(*messages, **more):
    return completions.create(model="support", messages=list(messages), **more)


def respond(input, **more):
    return responses.create(model="support", input=input, **more)


def untimed(request):
    """Parses a model's request, without the times that the agent adds to messages."""
    return json.loads(re.sub(r"\\n\\n\[Sent [^]]*]", "", request))


def seen(answer):
    """The request that the model was sent, which is its reply to `show` and to results."""
    return untimed(answer.output_text if answer.object == "response" else answer.choices[0].message.content)


def said(answer):
    return [message["content"] for message in seen(answer)["messages"][1:]]


def conversation_of(answer):
    return answer.id.removeprefix("resp_").removeprefix("chatcmpl-").rsplit("_", 1)[0]


def outputs(response, text="sun"):
    calls = [item for item in response.output if item.type == "function_call"]
    return [{"type": "function_call_output", "call_id": it.call_id, "output": f"{text} {it.arguments}"} for it in calls]


def text_of(events):
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def dumps(events):
    return [event.to_dict() for event in events]


def read_until(stream, text):
    events = []
    while text_of(events) != text:
        events.append(next(stream))
    return events


def ended(response):
    while response.status in ("queued", "in_progress"):
        time.sleep(0.02)
        response = responses.retrieve(response.id)
    return response


class Case(unittest.TestCase):
    def refused(self, status, param, call, *args, **kwargs):
        with self.assertRaises(openai.APIStatusError, msg=param) as raised:
            call(*args, **kwargs)
        self.assertEqual((raised.exception.status_code, raised.exception.param), (status, param))
        return raised.exception


class Responses(Case):
    def test_agents_are_the_models(self):
        self.assertEqual({model.id for model in client.models.list()}, {"default", "support", "a thinker", "asker", "guarded"})
        self.assertEqual(client.models.retrieve("a thinker").id, "a thinker")
        self.assertEqual(self.refused(404, "model", responses.create, model="gpt-5", input="x").code, "agent_not_found")

    def test_settings_reach_the_model_and_are_repeated(self):
        settings = {"instructions": "Be brief.", "temperature": 0.5, "max_output_tokens": 77, "metadata": {"a": "b"}}
        response = respond("show", user="u1", top_p=1.0, **settings)
        body = seen(response)
        self.assertEqual(body["messages"][0]["content"], "You help.\n\nBe brief.")
        self.assertEqual((body["temperature"], body["max_tokens"]), (0.5, 77))
        self.assertEqual(response.to_dict(), response.to_dict() | settings | {"status": "completed"})
        self.assertGreater(response.usage.total_tokens, 0)
        self.assertEqual(responses.retrieve(response.id), response)
        self.assertEqual(native(f"conversations/{conversation_of(response)}")["principal"], {"user": "u1"})
        self.refused(409, "principal", respond, "hi", previous_response_id=response.id, user="u2")

    def test_every_effort_and_sampling_setting_is_passed_to_the_agent(self):
        for effort in ["none", "minimal", "low", "medium", "high", "xhigh", "max"]:
            answer = respond("say a", reasoning={"effort": effort}, top_p=0.5)
            self.assertEqual((asked_of(answer)["effort"], asked_of(answer)["top_p"]), (effort, 0.5))
        answer = complete(user("say a"), reasoning_effort="none", top_p=0.5, seed=-7, stop="END")
        self.assertEqual(asked_of(answer), {"effort": "none", "top_p": 0.5, "seed": -7, "stop": ["END"]})
        self.assertEqual(asked_of(complete(user("say a"), stop=["x", "y"], top_p=1)), {"stop": ["x", "y"]})

    def test_cached_and_reasoning_tokens_are_told_apart(self):
        usage = respond("spend").usage
        self.assertEqual((usage.input_tokens, usage.input_tokens_details.cached_tokens), (100, 60))
        self.assertEqual((usage.output_tokens, usage.output_tokens_details.reasoning_tokens), (20, 15))
        usage = complete(user("spend")).usage
        self.assertEqual((usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens), (100, 60))
        self.assertEqual((usage.completion_tokens, usage.completion_tokens_details.reasoning_tokens), (20, 15))

    def test_hints_are_accepted(self):
        both = {
            "prompt_cache_key": "k",
            "prompt_cache_retention": "24h",
            "prompt_cache_options": {"mode": "explicit", "ttl": "30m"},
            "service_tier": "flex",
            "user": "u1",
            "safety_identifier": "a digest of u1",
        }
        breakpoint = {"prompt_cache_breakpoint": {"mode": "explicit"}}
        response = respond(
            [
                user([{"type": "input_image", "image_url": PIXELS, "detail": "high"}]),
                {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"},
                {"role": "assistant", "content": "ok", "phase": "final_answer"},
                user([{"type": "input_text", "text": "say a"} | breakpoint]),
            ],
            include=["reasoning.encrypted_content"],
            truncation="disabled",
            reasoning={"summary": "auto"},
            text={"verbosity": "low"},
            context_management=[{"type": "compaction"}],
            tools=[WEATHER | {"defer_loading": False, "output_schema": CITY}],
            **both,
        )
        self.assertEqual((response.output_text, response.truncation), ("a", "disabled"))
        self.assertEqual(responses.retrieve(response.id, include=["reasoning.encrypted_content"] * 2), response)
        history = [user("hi"), {"role": "assistant", "content": "ok", "reasoning_content": "hm"}]
        last = user([{"type": "text", "text": "say a"} | breakpoint])
        answer = complete(*history, last, verbosity="high", frequency_penalty=0.5, presence_penalty=0.5, **both)
        self.assertEqual(answer.choices[0].message.content, "a")

    def test_a_reference_stands_for_an_item_of_an_earlier_response(self):
        first, asking = respond("say one"), respond(TWO_CALLS, tools=[WEATHER])
        calls = [{"type": "item_reference", "id": item.id} for item in asking.output]
        answer = respond([user("a"), {"id": first.output[0].id}, user("b"), *calls, *outputs(asking)])
        self.assertEqual(said(answer), ["a", "one", "b", None, 'sun {"city":"Oslo"}', 'sun {"city":"Rome"}'])
        for id in ["msg_68af", "rs_1", first.output[0].id + "9", "msg_nowhere_2_0"]:
            self.refused(404, "input[0].id", respond, [{"type": "item_reference", "id": id}, user("hi")])

    def test_what_is_not_to_be_stored_is_gone_once_it_has_been_answered(self):
        streamed = list(respond("say one two", store=False, stream=True, user="u1"))
        self.assertEqual((text_of(streamed), streamed[-1].response.store), ("one two", False))
        chunks = list(complete(user("say one"), store=False, stream=True))
        asking = respond(TWO_CALLS, tools=[WEATHER], store=False)
        answer = respond([user(TWO_CALLS), *asking.output, *outputs(asking)], tools=[WEATHER], store=False)
        self.assertEqual(len(said(answer)), 4)
        for gone in [streamed[-1].response, chunks[0], complete(user("say one"), store=False), asking, answer]:
            self.assertFalse(is_stored(conversation_of(gone)))
        self.refused(404, None, responses.retrieve, answer.id)
        self.refused(404, "previous_response_id", respond, "hi", previous_response_id=answer.id)

        polled = ended(respond("say later", store=False, background=True))
        self.assertEqual((polled.output_text, responses.retrieve(polled.id)), ("later", polled))
        self.refused(404, "previous_response_id", respond, "hi", previous_response_id=polled.id)

    def test_a_request_that_is_not_to_be_stored_never_removes_what_it_goes_on_from(self):
        first = respond("say one")
        passing = respond("show", previous_response_id=first.id, store=False)
        self.assertEqual((said(passing), is_stored(conversation_of(passing))), (["say one", "one", "show"], False))
        later = respond("show again", previous_response_id=first.id)
        self.assertEqual((said(later), conversation_of(later)), (["say one", "one", "show again"], conversation_of(first)))

        self.assertTrue(respond("say one", conversation="named", store=False).store)
        complete(user("say two"), store=False, extra_headers={"Everturn-Conversation": "named"})
        self.assertEqual(len(native("conversations/named/turns")["items"]), 2)

    def test_a_response_is_followed_in_place_and_then_in_forks(self):
        first = respond([{"role": "developer", "content": "Stays."}, user("say one")], instructions="Goes.")
        with ThreadPoolExecutor() as pool:
            branches = list(pool.map(lambda n: respond(f"show {n}", previous_response_id=first.id), range(3)))
        self.assertEqual([said(it) for it in branches], [["say one", "one", f"show {n}"] for n in range(3)])
        self.assertEqual(len({conversation_of(it) for it in [first, *branches]}), 3)
        self.assertEqual({seen(it)["messages"][0]["content"] for it in branches}, {"You help.\n\nStays."})
        self.refused(404, "previous_response_id", respond, "hi", previous_response_id="resp_nowhere_2")

    def test_a_named_conversation_keeps_the_history_and_takes_only_the_latest_outputs(self):
        asking = respond(TWO_CALLS, tools=[WEATHER], conversation="ticket_7/é")
        self.assertEqual(len(said(respond(outputs(asking), conversation={"id": "ticket_7/é"}))), 4)
        self.refused(400, "input", respond, outputs(asking), conversation="ticket_7/é")
        self.refused(400, "input", respond, outputs(asking), conversation="another")

    def test_a_key_gives_one_response_wherever_it_goes(self):
        first = respond("say one")
        for key, more in [
            ("new", {}),
            ("next", {"previous_response_id": first.id}),
            ("fork", {"previous_response_id": first.id}),
        ]:
            more["extra_headers"] = {"Idempotency-Key": key}
            self.assertEqual(respond("say two", **more), respond("say two", **more))
            self.refused(409, "Idempotency-Key", respond, "say three", **more)

    def test_the_caller_runs_its_functions(self):
        with responses.stream(model="support", input=TWO_CALLS, tools=[WEATHER]) as stream:
            asking = stream.get_final_response()
        self.assertEqual([item.arguments for item in asking.output], ['{"city":"Oslo"}', '{"city":"Rome"}'])
        self.refused(400, "input", respond, outputs(asking)[:1], previous_response_id=asking.id)
        self.refused(400, "input", respond, outputs(asking))
        for weather in ["sun", "rain"]:
            answer = respond(outputs(asking, weather)[::-1], previous_response_id=asking.id, tools=[WEATHER])
            self.assertEqual(said(answer)[2:], [f'{weather} {{"city":"Oslo"}}', f'{weather} {{"city":"Rome"}}'])

    def test_the_choice_of_function_is_honoured(self):
        tools = [WEATHER, WEATHER | {"name": "other"}]
        self.assertEqual(
            [it["function"]["name"] for it in seen(respond("show", tools=tools, tool_choice="none"))["tools"]],
            ["refund", "read_result"],
        )
        forced = respond(
            TWO_CALLS, tools=tools, tool_choice={"type": "function", "name": "weather"}, parallel_tool_calls=False
        )
        self.assertEqual(([item.name for item in forced.output], len(forced.tools)), (["weather"], 1))
        allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "other"}]}
        self.assertEqual([it.name for it in respond("say a", tools=tools, tool_choice=allowed).tools], ["other"])

    def test_only_json_that_has_passed_its_schema_is_shown(self):
        self.assertEqual(
            responses.parse(model="support", input='say {"total": 3}', text_format=Total).output_parsed.total, 3
        )
        with responses.stream(model="support", input='first {"sum": 4}|{"total": 4}', text_format=Total) as stream:
            self.assertEqual(text_of(stream), '{"total": 4}')
            self.assertEqual(stream.get_final_response().output_parsed, Total(total=4))

    def test_files_reach_the_model(self):
        picture = user([{"type": "input_text", "text": "see"}, {"type": "input_image", "image_url": PIXELS}])
        self.assertEqual(
            respond([picture, {"role": "assistant", "content": "ok"}, picture, user("show")]).output_text.count(PIXELS),
            2,
        )

    def test_both_ways_to_resume_give_the_same_events_from_any_point(self):
        events = list(respond("steps", stream=True, background=True))
        id, text = events[0].response.id, "Wait, señor.\n\nRefunded 日本語のテキスト"
        self.assertEqual((text_of(events), events[-1].response.output_text), (text, text))
        self.assertEqual([event.sequence_number for event in events], list(range(len(events))))
        for after in range(len(events)):
            self.assertEqual(
                dumps(responses.retrieve(id, stream=True, starting_after=after)), dumps(events[after + 1 :])
            )
            with responses.stream(response_id=id, starting_after=after) as stream:
                self.assertEqual(text_of(events[: after + 1]) + text_of(stream), text)

    def test_a_cancelled_response_keeps_its_text(self):
        stream = respond("hang cancelled|", stream=True, background=True)
        id = read_until(stream, "cut off ")[0].response.id
        self.assertEqual(responses.retrieve(id).status, "in_progress")
        self.refused(409, "previous_response_id", respond, "hi", previous_response_id=id)
        cancelled = ended(responses.cancel(id))
        self.assertEqual((cancelled.status, cancelled.output_text), ("cancelled", "cut off "))
        self.assertEqual((list(stream)[-1].response, responses.cancel(id)), (cancelled, cancelled))

    def test_failures_and_limits_are_told_and_not_retried(self):
        self.assertEqual(respond("long").incomplete_details.reason, "max_output_tokens")
        error = self.refused(502, None, respond, "fail")
        self.assertEqual((error.code, error.response.headers["x-should-retry"]), ("turn_failed", "false"))
        self.assertIn("model_rejected", ended(respond("fail", background=True)).error.message)
        self.assertEqual(list(respond("fail", stream=True))[-1].type, "response.failed")
        self.assertEqual(self.refused(400, None, respond, "overflow").code, "context_length_exceeded")

    def test_what_cannot_be_honoured_is_refused_and_nothing_is_stored(self):
        before = {it["id"] for it in native("conversations?limit=1000")["items"]}
        remote = user([{"type": "input_image", "image_url": "https://shop.example/cat.png"}])
        for param, more in {
            "top_p": {"top_p": 1.5},
            "moderation": {"moderation": {"model": "m"}},
            "include": {"include": ["message.output_text.logprobs"]},
            "reasoning.effort": {"reasoning": {"effort": "some"}},
            "temperature": {"temperature": 3},
            "tools[0].type": {"tools": [{"type": "web_search"}]},
            "tools[1].name": {"tools": [WEATHER, WEATHER]},
            "tool_choice": {"tool_choice": "required"},
            "text.format.schema": {"text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": 1}}}},
            "input": {"input": " "},
            "input[0].type": {"input": [{"type": "web_search_call", "id": "x"}]},
            "input[0].content[0].image_url": {"input": [remote]},
        }.items():
            self.refused(400, param, responses.create, **{"model": "support", "input": "hi"} | more)
        for param, value in {"n": 2, "seed": "x", "stop": ["x"] * 17, "logprobs": True, "max_tokens": 0}.items():
            self.refused(400, param, complete, user("hi"), **{param: value})
        self.refused(400, "messages", complete, user("hi"), {"role": "assistant", "content": "Sure,"})
        self.refused(404, None, client.embeddings.create, model="support", input="x")
        self.refused(401, None, client.with_options(api_key="wrong").models.list)
        self.assertEqual({it["id"] for it in native("conversations?limit=1000")["items"]}, before)


class ChatCompletions(Case):
    def test_the_model_sees_exactly_the_history_that_is_sent(self):
        history = [user("a"), {"role": "assistant", "content": "never said"}, user("show")]
        answer = complete({"role": "system", "content": "Be brief."}, *history, n=1)
        self.assertEqual(seen(answer)["messages"], [{"role": "system", "content": "You help.\n\nBe brief."}, *history])
        self.assertNotEqual(conversation_of(answer), conversation_of(complete(*history)))

    def test_a_named_conversation_takes_only_what_is_new(self):
        history = [user("a"), {"role": "assistant", "content": "b"}, user("say c")]
        named = {"Everturn-Conversation": "kept"}
        first, repeat = (complete(*history, extra_headers=named | {"Idempotency-Key": "k"}) for _ in range(2))
        answer = complete(*history, first.choices[0].message, user("show"), extra_headers=named)
        self.assertEqual((first, conversation_of(answer)), (repeat, "kept"))
        self.assertEqual(said(answer), ["a", "b", "say c", "c", "show"])

    def test_a_named_conversation_takes_the_history_again_if_its_first_turn_failed(self):
        history = [user("a"), {"role": "assistant", "content": "b"}]
        named = {"Everturn-Conversation": "failed-first"}
        self.refused(502, None, complete, *history, user("fail"), extra_headers=named)
        # These replies fail their schema, so the turn has used tokens and has left nothing in the history.
        as_json = {"response_format": {"type": "json_object"}}
        self.refused(502, None, complete, *history, user("say prose"), extra_headers=named, **as_json)
        keyed = named | {"Idempotency-Key": "k"}
        answer, repeat = (complete(*history, user("show"), extra_headers=keyed) for _ in range(2))
        self.assertEqual((said(answer), repeat), (["a", "b", "show"], answer))

    def test_results_go_on_in_their_conversation_unless_the_history_was_changed(self):
        with completions.stream(
            model="support",
            messages=[user("mixed")],
            tools=[{"type": "function", "function": CHAT_WEATHER["function"] | {"strict": True}}],
        ) as stream:
            asking = stream.get_final_completion()
        reply = asking.choices[0].message
        self.assertEqual((asking.choices[0].finish_reason, len(reply.tool_calls)), ("tool_calls", 1))
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "sun"}
        answer = complete(user("mixed"), reply, result, tools=[CHAT_WEATHER])
        self.assertEqual(conversation_of(answer), conversation_of(asking))
        self.assertEqual(
            [it["function"]["name"] for m in seen(answer)["messages"] for it in m.get("tool_calls", [])],
            ["refund", "weather"],
        )
        self.assertEqual(said(complete(user("edited"), reply, result)), ["edited", None, "sun"])
        self.refused(400, "messages", complete, user("mixed"), reply, user("no result"))

    def test_streams_end_with_the_reason_and_the_usage(self):
        chunks = list(complete(user("steps"), stream=True, stream_options={"include_usage": True}))
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])
        self.assertEqual(text, complete(user("steps")).choices[0].message.content)
        self.assertEqual((chunks[-2].choices[0].finish_reason, chunks[-1].usage.total_tokens > 0), ("stop", True))
        self.assertEqual(complete(user("long")).choices[0].finish_reason, "length")
        with self.assertRaisesRegex(openai.APIError, "model_rejected"):
            list(complete(user("fail"), stream=True))

    def test_structured_output(self):
        answer = completions.parse(model="support", messages=[user('say {"total": 5}')], response_format=Total)
        self.assertEqual(answer.choices[0].message.parsed, Total(total=5))


@tool
def weather(city: str) -> str:
    """Tells the weather."""
    return f"sun in {city}"


class Questions(Case):
    def test_a_question_ends_a_response_and_the_next_one_answers_it(self):
        events = list(responses.create(model="asker", input="ask Size?;Colour?", stream=True))
        first = events[-1].response
        self.assertEqual((first.status, first.output_text, text_of(events)), ("completed", "Size?", "Size?"))
        second = responses.create(model="asker", input="M", previous_response_id=first.id)
        third = responses.create(model="asker", input="red", previous_response_id=second.id)
        self.assertEqual((second.output_text, third.output_text), ("Colour?", "M+red"))
        self.assertEqual(responses.retrieve(first.id).output_text, "Size?")
        self.refused(409, "previous_response_id", responses.create, model="asker", input="L", previous_response_id=first.id)

    def test_a_client_that_resends_its_history_answers_in_the_same_conversation(self):
        history, answers = [], []
        for text in ["ask Town?;Day?", "Oslo", "Monday"]:
            history.append(user(text))
            request = {"model": "asker", "messages": history, "extra_headers": {"Idempotency-Key": f"resent {text}"}}
            answers.append(completions.create(**request))
            self.assertEqual(completions.create(**request).id, answers[-1].id)
            history.append({"role": "assistant", "content": answers[-1].choices[0].message.content})
        self.assertEqual([it["content"] for it in history[1::2]], ["Town?", "Day?", "Oslo+Monday"])
        self.assertEqual(len({conversation_of(answer) for answer in answers}), 1)

    def test_another_user_with_the_same_history_answers_nothing(self):
        asked = completions.create(model="asker", messages=[user("ask Code?")], user="ann")
        history = [user("ask Code?"), {"role": "assistant", "content": "Code?"}, user("say mine")]
        other = completions.create(model="asker", messages=history, user="bob")
        self.assertNotEqual(conversation_of(other), conversation_of(asked))
        self.assertEqual(native(f"conversations/{conversation_of(asked)}")["status"], "waiting")

    def test_a_question_that_is_not_stored_leaves_no_turn_waiting(self):
        asked = responses.create(model="asker", input="ask Age?", store=False)
        self.assertEqual(asked.output_text, "Age?")
        self.assertEqual(native(f"conversations/{conversation_of(asked)}")["status"], "cancelled")

    def test_a_guarded_reply_is_streamed_only_as_its_guard_rewrote_it(self):
        self.assertEqual(text_of(responses.create(model="guarded", input="say secret", stream=True)), "Rewritten.")
        chunks = completions.create(model="guarded", messages=[user("say secret")], stream=True)
        self.assertEqual("".join(chunk.choices[0].delta.content or "" for chunk in chunks), "Rewritten.")


class LangChain(Case):
    def test_chat_tools_and_structured_output_through_each_api(self):
        for settings in [
            {},
            {"use_responses_api": True},
            {"use_responses_api": True, "use_previous_response_id": True},
        ]:
            with self.subTest(**settings):
                model = ChatOpenAI(model="support", max_retries=0, **settings)
                self.assertEqual("".join(chunk.text for chunk in model.stream("say one two")), "one two")
                history = [SystemMessage("Be brief."), HumanMessage("say hello")]
                history += [model.invoke(history), HumanMessage(TWO_CALLS)]
                first, *rest = model.bind_tools([weather]).stream(history)
                history.append(sum(rest, first))
                history += [weather.invoke(call) for call in history[-1].tool_calls]
                messages = untimed(model.bind_tools([weather]).invoke(history).text)["messages"]
                self.assertEqual(
                    [message["content"] for message in messages],
                    ["You help.\n\nBe brief.", "say hello", "hello", TWO_CALLS, None, "sun in Oslo", "sun in Rome"],
                )
                self.assertEqual(model.with_structured_output(Total).invoke('say {"total": 1}'), Total(total=1))
                by_call = model.with_structured_output(Total, method="function_calling")
                self.assertEqual(by_call.invoke('call Total {"total": 2}'), Total(total=2))


def forecast(city: str) -> str:
    """Tells the weather."""
    return f"sun in {city}"


FORECAST = 'call forecast {"city":"Oslo"}'


class AgentFrameworks(Case):
    def assert_saw_the_forecast(self, output):
        self.assertEqual(json.loads(output)["messages"][-1]["content"], "sun in Oslo")

    def test_the_agents_sdk_calls_a_tool_and_goes_on_through_each_api(self):
        async def converse(api, settings):
            async with openai.AsyncOpenAI(max_retries=0, timeout=90) as own:
                tools = [agents.function_tool(forecast)]
                agent = agents.Agent("a", model=api("support", own), tools=tools, model_settings=settings)
                first = await agents.Runner.run(agent, FORECAST)
                self.assert_saw_the_forecast(first.final_output)
                second = agents.Runner.run_streamed(agent, [*first.to_input_list(), user("say done")])
                async for _ in second.stream_events():
                    pass
                self.assertEqual(second.final_output, "done")

        agents.set_tracing_disabled(True)
        for api in [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel]:
            for settings in [{}, {"store": False, "verbosity": "low", "reasoning": {"effort": "none"}}]:
                with self.subTest(api=api.__name__, **settings):
                    asyncio.run(converse(api, agents.ModelSettings(**settings)))

    def test_pydantic_ai_calls_a_tool_and_goes_on_through_each_api(self):
        async def converse(api):
            async with pydantic_ai.Agent(f"{api}:support", tools=[forecast]) as agent:
                first = await agent.run(FORECAST)
                self.assert_saw_the_forecast(first.output)
                async with agent.run_stream("say done", message_history=first.all_messages()) as second:
                    self.assertEqual(await second.get_output(), "done")
                total = await agent.run('say {"total": 3}', output_type=pydantic_ai.NativeOutput(Total))
                self.assertEqual(total.output, Total(total=3))

        for api in ["openai-responses", "openai-chat"]:
            with self.subTest(api=api):
                asyncio.run(converse(api))


class WorkerKilled(Case):
    def test_every_kind_of_reader_comes_through(self):
        def until_cut(stream):
            text = ""
            while text != "cut off ":
                text += next(stream).choices[0].delta.content
            return stream

        live = respond("hang live|begun again", stream=True, background=True)
        before = read_until(live, "cut off ")
        id, cursor = before[0].response.id, before[-1].sequence_number
        same = until_cut(complete(user("hang same|cut off no more"), stream=True))
        other = until_cut(complete(user("hang other|in other words"), stream=True))
        polled = respond("hang polled|whole", background=True)
        read_until(responses.retrieve(polled.id, stream=True), "cut off ")
        with responses.stream(response_id=id, starting_after=cursor) as early:
            print("kill the worker", flush=True)
            self.assertEqual(text_of(early), "begun again")

        after = list(live)
        self.assertEqual((after[0].type, after[0].item.status), ("response.output_item.done", "incomplete"))
        self.assertEqual((text_of(after), after[-1].response.output_text), ("begun again", "begun again"))
        self.assertEqual(dumps(responses.retrieve(id, stream=True, starting_after=cursor)), dumps(after))
        with responses.stream(response_id=id, starting_after=cursor) as late:
            self.assertEqual([it.sequence_number for it in late], [it.sequence_number for it in after])
            self.assertEqual(late.get_final_response().output_text, "begun again")

        self.assertEqual([item.content[0].text for item in ended(polled).output], ["whole"])
        self.assertEqual("".join(chunk.choices[0].delta.content or "" for chunk in same), "no more")
        with self.assertRaises(openai.APIError) as raised:
            list(other)
        self.assertEqual(raised.exception.code, "reply_restarted")
        self.assertEqual(ended(responses.retrieve(raised.exception.message.split()[-1])).output_text, "in other words")


if __name__ == "__main__":
    unittest.main()
