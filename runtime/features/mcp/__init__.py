"""MCP servers as tools. Only `client` and `transports` import the SDK, which takes a second."""
