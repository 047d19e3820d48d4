"""The tools of the MCP servers that the user configured."""
