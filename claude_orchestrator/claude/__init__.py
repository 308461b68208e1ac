"""All that we know about the Claude Code CLI."""
