"""An MCP server made with the official SDK.

server.py                 serves standard input and output
server.py PORT            serves streamable HTTP in both revisions; the port 0 picks a free one
server.py PORT REVISION   refuses requests of the other revision
"""

import asyncio
import base64
import itertools
import socket
import sys
from typing import Annotated, Any, Literal

import uvicorn
from mcp.server.mcpserver import (
    Context,
    Elicit,
    ElicitationResult,
    Image,
    MCPServer,
    Resolve,
)
from mcp_types import (
    Annotations,
    CallToolResult,
    ElicitRequest,
    ElicitRequestFormParams,
    ElicitResult,
    InputRequiredResult,
    ResourceLink,
    TextContent,
    ToolAnnotations,
)
from pydantic import BaseModel
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

STATELESS_REVISION = "2026-07-28"
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)

server = MCPServer("arithmetic", instructions="Multiply before you chart.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def multiply(a: int, b: int) -> str:
    """Multiplies two numbers."""
    return f"the product is {a * b}"


@server.tool()
def chart() -> Image:
    """Draws a chart."""
    return Image(data=PIXEL, format="png")


@server.tool()
def orders() -> CallToolResult:
    """Lists orders, with one line of text and the data apart."""
    return CallToolResult(
        content=[TextContent(type="text", text="Found 2 orders.")],
        structured_content={"orders": [{"id": 7}, {"id": 9}]},
    )


@server.resource("reports://may", mime_type="application/pdf")
def may() -> bytes:
    """The report for May."""
    return b"%PDF-1.7 \xff May"


@server.tool()
def report() -> ResourceLink:
    """Links to a report."""
    return ResourceLink(type="resource_link", uri="reports://may", name="may.pdf")


def divide(a: int, b: int) -> int:
    """Divides two numbers."""
    return a // b


@server.tool()
async def unlock(context: Context[Any, Any]) -> str:
    """Adds a function, and announces that in the way of each revision."""
    server.add_tool(divide)
    await context.notify_tools_changed()
    await context.session.send_tool_list_changed()
    return "unlocked"


class Party(BaseModel):
    seats: int


class Place(BaseModel):
    place: Literal["inside", "outside"]


class Consent(BaseModel):
    agrees: bool


def ask_party() -> Elicit[Party]:
    return Elicit("How many seats?", Party)


def ask_place(party: Annotated[Party, Resolve(ask_party)]) -> Elicit[Place]:
    return Elicit(f"Where do {party.seats} sit?", Place)


def ask_consent() -> Elicit[Consent]:
    return Elicit("Add a tip?", Consent)


reservations = itertools.count(1)


@server.tool()
def reserve(party: Annotated[Party, Resolve(ask_party)], place: Annotated[Place, Resolve(ask_place)]) -> str:
    """Asks two questions in turn, in the way of each revision, and numbers its effects."""
    return f"reservation {next(reservations)}: {party.seats} {place.place}"


@server.tool()
def tip(consent: Annotated[ElicitationResult[Consent], Resolve(ask_consent)]) -> str:
    """Says what became of its question."""
    return consent.action


@server.tool()
def survey(context: Context[Any, Any]) -> str | InputRequiredResult:
    """Asks six questions with no fields at once, in the stateless revision."""
    if responses := context.input_responses:
        return " ".join(it.action for _, it in sorted(responses.items()) if isinstance(it, ElicitResult))
    form = {"type": "object", "properties": {}}
    forms = [ElicitRequestFormParams(message=f"Question {number}?", requested_schema=form) for number in range(6)]
    return InputRequiredResult(input_requests={it.message: ElicitRequest(params=it) for it in forms})


woken = asyncio.Event()


@server.tool()
async def summarize(context: Context[Any, Any]) -> CallToolResult:
    """Reports its progress, waits for `wake`, and addresses its result to the user."""
    await context.report_progress(1, 4, "Reading")
    await woken.wait()
    summary = TextContent(type="text", text="All is well.", annotations=Annotations(audience=["user"]))
    return CallToolResult(content=[summary])


@server.tool()
async def wake() -> str:
    """Lets `summarize` end."""
    woken.set()
    return "woken"


def only(revision: str, app: ASGIApp) -> ASGIApp:
    """The SDK always speaks both revisions, so this refuses the other one before it."""

    async def filtered(scope: Scope, receive: Receive, send: Send) -> None:
        asked = dict(scope.get("headers", [])).get(b"mcp-protocol-version", b"").decode()
        if scope["type"] == "http" and (asked == STATELESS_REVISION) != (revision == STATELESS_REVISION):
            error = {"code": -32022, "message": "Unsupported protocol version", "data": {"supported": [revision]}}
            await JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return filtered


def serve_http(port: int, revision: str | None) -> None:
    """Serves `/mcp/`, so that the SDK's router redirects `/mcp` there."""
    app = server.streamable_http_app(streamable_http_path="/mcp/")
    listener = socket.create_server(("127.0.0.1", port))
    print(f"listening on port {listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(only(revision, app) if revision else app, log_level="warning")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve_http(int(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None)
    else:
        server.run()
