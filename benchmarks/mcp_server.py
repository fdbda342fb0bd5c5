"""An MCP server with one tool, over Streamable HTTP."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="ERROR")


@server.tool()
async def echo(city: str) -> str:
    """Say the city's name."""
    return city


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
