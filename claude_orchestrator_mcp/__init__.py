"""The MCP adapter: schemas and translation over the public names of claude_orchestrator."""
