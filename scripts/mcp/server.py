"""An MCP server made with the official SDK: on stdio, or with a port on streamable HTTP."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("arithmetic")


@server.tool()
def multiply(a: int, b: int) -> str:
    """Multiplies two numbers."""
    return f"the product is {a * b}"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
