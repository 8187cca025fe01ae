"""The same agents, written in each framework as its own manual would have them."""

import asyncio
import logging
import threading
from dataclasses import dataclass

import agents
import agents.mcp
import langchain.agents.structured_output
import langchain.messages
import langchain.tools
import pydantic_ai
import pydantic_ai.mcp
import uvicorn
from langchain.agents import create_agent, middleware
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from mcp.server.fastmcp import FastMCP
from openai import AsyncOpenAI
from pydantic import BaseModel
from pydantic_ai.capabilities import RetryOnModelErrors
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import everturn
from everturn.testing import record_effect

SYSTEM = "You are the shop's assistant."


@dataclass
class Shop:
    customer: str


class Order(BaseModel):
    number: int


class OutOfStock(Exception):
    def __init__(self, *, item):
        super().__init__(f"There is no {item}.")
        self.item = item


def shop_of(turn):
    return Shop(turn.principal.user if turn.principal else "nobody")


def charge(cents: int) -> str:
    """Takes money."""
    record_effect(f"charge {cents}")
    return f"receipt {cents}"


@everturn.repeatable
async def look_up(number: int) -> Order:
    """Finds an order."""
    record_effect(f"look_up {number}")
    return Order(number=number)


def refund(cents: int) -> str:
    """Pays money back."""
    record_effect(f"refund {cents}")
    return f"refunded {cents}"


def wire(cents: int) -> str:
    """Sends money through a bank that never answers."""
    record_effect(f"wire {cents}")
    raise everturn.Uncertain("The bank did not answer.")


def reserve(item: str) -> str:
    """Reserves an item."""
    record_effect(f"reserve {item}")
    raise OutOfStock(item=item)


_meeting = threading.Barrier(2)


def meet() -> str:
    """Returns only if a second call runs at the same time."""
    _meeting.wait(30)
    return "met"


PLAIN = [charge, look_up, wire, reserve, meet]


def serve_mcp(listener):
    """Serves two MCP tools on a listening socket, and returns the server and the list of the calls that it gets."""
    level = logging.root.level
    tools, calls = FastMCP("warehouse", stateless_http=True, json_response=True, log_level="ERROR"), []
    logging.root.setLevel(level)

    @tools.tool(annotations={"readOnlyHint": True})
    def count(item: str) -> str:
        calls.append(f"count {item}")
        return "three in stock"

    @tools.tool()
    def ship(item: str) -> str:
        calls.append(f"ship {item}")
        return "shipped"

    server = uvicorn.Server(uvicorn.Config(tools.streamable_http_app(), log_config=None, ws="none"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return server, calls


class Framework:
    """Makes one framework's agents. `options` are those that its agent's constructor takes."""

    def __init__(self, url):
        self.url = url
        # Making a client is slow. The server closes each connection, so forked workers can share this one.
        self.client = AsyncOpenAI(base_url=url, api_key="none", max_retries=0)

    def tool(self, function):
        return function


class PydanticAI(Framework):
    name = "pydantic_ai"
    context = "deps"

    def agent(self, model="scripted", tools=PLAIN, capabilities=(), **options):
        model = OpenAIChatModel(model, provider=OpenAIProvider(openai_client=self.client))
        capabilities = [*capabilities, everturn.pydantic_ai.Durable()]
        return pydantic_ai.Agent(
            model, system_prompt=SYSTEM, tools=tools, capabilities=capabilities, **options
        )

    def shop(self):
        class Explain(pydantic_ai.capabilities.AbstractCapability):
            async def on_tool_execute_error(self, ctx, *, error, **_):
                if isinstance(error, OutOfStock):
                    return f"No {error.item} left."
                raise error

        async def whoami(ctx: pydantic_ai.RunContext[Shop]) -> str:
            return ctx.deps.customer

        clerk = self.agent()

        @everturn.repeatable
        async def ask_clerk(input: str) -> str:
            return (await clerk.run(input)).output

        tools = [*PLAIN, whoami, ask_clerk, pydantic_ai.Tool(refund, requires_approval=True)]
        return self.agent(tools=tools, capabilities=[Explain()])

    def retrying(self):
        tools = [pydantic_ai.Tool(refund, requires_approval=True)]
        return self.agent(tools=tools, capabilities=[RetryOnModelErrors()])

    def screened(self):
        agent = self.agent()
        agent.output_validator(lambda output: output.replace("ada@example.com", "[hidden]"))
        return agent

    def structured(self):
        return self.agent(output_type=pydantic_ai.NativeOutput(Order))

    def with_mcp(self, url):
        return self.agent(tools=[], toolsets=[pydantic_ai.mcp.MCPToolset(url)])

    async def run(self, agent, text):
        return (await agent.run(text)).output


class OpenAIAgents(Framework):
    name = "openai_agents"
    context = "context"
    tool = staticmethod(agents.function_tool)

    def agent(self, model="scripted", tools=None, name="Shop", instructions=SYSTEM, **options):
        tools = [agents.function_tool(tool) for tool in PLAIN] if tools is None else tools
        model = agents.OpenAIChatCompletionsModel(model, self.client)
        return agents.Agent(name=name, instructions=instructions, model=model, tools=tools, **options)

    def shop(self):
        async def whoami(ctx: agents.RunContextWrapper[Shop]) -> str:
            return ctx.context.customer

        def explain(_, error):
            return f"No {error.item} left."

        tools = [
            *(agents.function_tool(tool) for tool in [charge, look_up, wire, meet, whoami]),
            agents.function_tool(reserve, failure_error_function=explain),
            agents.function_tool(refund, needs_approval=True),
            self.agent(name="Clerk").as_tool("ask_clerk", "Asks the clerk."),
        ]
        return self.agent(tools=tools)

    def retrying(self):
        retry = agents.ModelRetrySettings(
            max_retries=2, backoff={"initial_delay": 0.01}, policy=agents.retry_policies.http_status([503])
        )
        tools = [agents.function_tool(refund, needs_approval=True)]
        return self.agent(tools=tools, model_settings=agents.ModelSettings(retry=retry))

    def screened(self):
        @agents.output_guardrail
        def no_addresses(context, agent, output):
            return agents.GuardrailFunctionOutput(None, tripwire_triggered="@" in output)

        return self.agent(output_guardrails=[no_addresses])

    def structured(self):
        return self.agent(output_type=Order)

    def with_mcp(self, url):
        server = agents.mcp.MCPServerStreamableHttp({"url": url}, client_session_timeout_seconds=60)
        return self.agent(tools=[], mcp_servers=[server])

    async def run(self, agent, text):
        return (await agents.Runner.run(agent, text)).final_output


class LangChain(Framework):
    name = "langchain"
    context = "context"

    def agent(self, model="scripted", tools=PLAIN, before=(), after=(), **options):
        model = ChatOpenAI(model=model, base_url=self.url, api_key="none", max_retries=0)
        layers = [*before, everturn.langchain.Durable(), *after]
        return create_agent(model, tools, system_prompt=SYSTEM, middleware=layers, **options)

    def shop(self):
        @middleware.wrap_tool_call
        async def explain(request, handler):
            try:
                return await handler(request)
            except OutOfStock as error:
                return langchain.messages.ToolMessage(
                    f"No {error.item} left.", tool_call_id=request.tool_call["id"]
                )

        async def whoami(runtime: langchain.tools.ToolRuntime[Shop]) -> str:
            """Names the customer."""
            return runtime.context.customer

        clerk = self.agent()

        @everturn.repeatable
        async def ask_clerk(input: str) -> str:
            """Asks the clerk."""
            return await self.run(clerk, input)

        before = [explain, middleware.HumanInTheLoopMiddleware({"refund": True})]
        return self.agent(tools=[*PLAIN, refund, whoami, ask_clerk], before=before, context_schema=Shop)

    def retrying(self):
        retry = middleware.ModelRetryMiddleware(
            retry_on=lambda error: error.status_code == 503, initial_delay=0.01, on_failure="error"
        )
        return self.agent(
            tools=[refund], before=[retry, middleware.HumanInTheLoopMiddleware({"refund": True})]
        )

    def screened(self):
        return self.agent(
            before=[middleware.PIIMiddleware("email", apply_to_input=False, apply_to_output=True)]
        )

    def structured(self):
        return self.agent(response_format=langchain.agents.structured_output.ProviderStrategy(Order))

    def with_mcp(self, url):
        client = MultiServerMCPClient({"warehouse": {"transport": "streamable_http", "url": url}})
        return self.agent(tools=asyncio.run(client.get_tools()))

    async def run(self, agent, text):
        return (await agent.ainvoke({"messages": [("user", text)]}))["messages"][-1].text


FRAMEWORKS = [PydanticAI, OpenAIAgents, LangChain]
