"""The `claude-orchestrator` command."""
