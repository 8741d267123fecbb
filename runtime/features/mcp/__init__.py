"""MCP servers as tools. Only `client`, `transports` and `oauth` import the SDK, which takes a second."""
