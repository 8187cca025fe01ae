"""Reads streamed replies with the vendors' own clients, which are told to refuse what they do not know.

Reads a JSON list of {"format", "url", "key", "model", "text"}, and prints a JSON list of what each client understood.
"""

import json
import sys
import warnings
from typing import Any

import anthropic
import httpx2
import openai
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState

Json = dict[str, Any]

# A client of its own for each case would load the certificates each time.
HTTP = httpx2.Client()


def openai_client(case: Json) -> openai.OpenAI:
    return openai.OpenAI(
        base_url=f"{case['url']}/v1", api_key=case["key"], http_client=HTTP, max_retries=0, _strict_response_validation=True
    )


def read_chat(case: Json) -> Json:
    state: ChatCompletionStreamState[Any] = ChatCompletionStreamState()
    for chunk in openai_client(case).chat.completions.create(
        model=case["model"],
        messages=[{"role": "user", "content": case["text"]}],
        stream=True,
        stream_options={"include_usage": True},
    ):
        state.handle_chunk(chunk)
    reply = state.current_completion_snapshot
    message, usage = reply.choices[0].message, reply.usage
    assert usage and usage.prompt_tokens_details and usage.completion_tokens_details
    return {
        "text": message.content,
        "calls": [[call.function.name, json.loads(call.function.arguments)] for call in message.tool_calls or []],
        "finish": reply.choices[0].finish_reason,
        "hosted": 0,
        "total": usage.total_tokens,
        "cached": usage.prompt_tokens_details.cached_tokens,
        "reasoning": usage.completion_tokens_details.reasoning_tokens,
    }


def read_responses(case: Json) -> Json:
    client, text = openai_client(case), ""
    with client.responses.stream(
        model=case["model"], input=[{"role": "user", "content": case["text"]}], background=True
    ) as stream:
        for event in stream:
            if event.type == "response.output_text.delta":
                text += event.delta
    assert event.type == "response.completed" or event.type == "response.incomplete" or event.type == "response.failed"
    reply = event.response
    if reply.error:
        return {"error": reply.error.message}
    assert reply.usage and reply.output_text == text
    # A stored response must be readable too.
    client.responses.retrieve(reply.id)
    return {
        "text": text,
        "calls": [[item.name, json.loads(item.arguments)] for item in reply.output if item.type == "function_call"],
        "finish": reply.incomplete_details.reason if reply.incomplete_details else reply.status,
        "hosted": sum(item.type in ("web_search_call", "code_interpreter_call") for item in reply.output),
        "total": reply.usage.total_tokens,
        "cached": reply.usage.input_tokens_details.cached_tokens,
        "reasoning": reply.usage.output_tokens_details.reasoning_tokens,
    }


def read_anthropic(case: Json) -> Json:
    client = anthropic.Anthropic(
        base_url=case["url"], api_key=case["key"], http_client=HTTP, max_retries=0, _strict_response_validation=True
    )
    tools: Any = [{"type": "web_search_20250305", "name": "web_search"}]

    def ask(messages: Any) -> anthropic.types.Message:
        with client.messages.stream(model=case["model"], max_tokens=1000, tools=tools, messages=messages) as stream:
            return stream.get_final_message()

    question = {"role": "user", "content": case["text"]}
    reply = ask([question])
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Done"} for call in calls]
    # What the client has put together must be accepted back, with its thinking still bound.
    answer = [] if reply.stop_reason == "pause_turn" else [{"role": "user", "content": results or "Thanks"}]
    ask([question, {"role": "assistant", "content": reply.content}, *answer])
    usage = reply.usage
    cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    return {
        "text": "".join(block.text for block in reply.content if block.type == "text"),
        "calls": [[call.name, call.input] for call in calls],
        "finish": reply.stop_reason,
        "hosted": sum(block.type == "server_tool_use" for block in reply.content),
        "total": usage.input_tokens + cached + written + usage.output_tokens,
        "cached": cached,
        "reasoning": usage.output_tokens_details and usage.output_tokens_details.thinking_tokens,
    }


def validate_gemini(response: httpx2.Response) -> None:
    """Google's client drops the fields that it does not know, so its types are given the raw events."""
    for line in response.read().decode().splitlines():
        if line.startswith("data: ") and not line.startswith('data: {"error"'):
            genai.types.GenerateContentResponse.model_validate_json(line.removeprefix("data: "))


def read_gemini(case: Json) -> Json:
    http = httpx2.Client(event_hooks={"response": [validate_gemini]})
    options = genai.types.HttpOptions(base_url=case["url"], httpx_client=http)
    client = genai.Client(api_key=case["key"], http_options=options)
    chunks = list(client.models.generate_content_stream(model=case["model"], contents=case["text"]))
    candidates = [candidate for chunk in chunks for candidate in chunk.candidates or []]
    parts = [part for candidate in candidates if candidate.content for part in candidate.content.parts or []]
    usage = chunks[-1].usage_metadata
    assert usage
    return {
        "text": "".join(part.text for part in parts if part.text and not part.thought),
        "calls": [[part.function_call.name, part.function_call.args] for part in parts if part.function_call],
        "finish": candidates[-1].finish_reason,
        "hosted": sum(bool(part.tool_call or part.executable_code) for part in parts),
        "total": usage.total_token_count,
        "cached": usage.cached_content_token_count,
        "reasoning": usage.thoughts_token_count,
    }


READERS = {"OpenAi": read_chat, "Responses": read_responses, "Anthropic": read_anthropic, "Gemini": read_gemini}


def read(case: Json) -> Json:
    try:
        return READERS[case["format"]](case)
    except (openai.APIResponseValidationError, anthropic.APIResponseValidationError, ValueError, UserWarning) as error:
        return {"invalid": f"{error} {error.__cause__}"}
    except (openai.APIError, anthropic.APIError, genai.errors.APIError) as error:
        return {"error": str(error)}


if __name__ == "__main__":
    # Google's types only warn of an unknown member of an enumeration.
    warnings.filterwarnings("error", message=".* is not a valid ")
    json.dump([read(case) for case in json.load(sys.stdin)], sys.stdout)
