"""The `claude-orchestrator` command.

Each subcommand loads only what it needs. The larger modules are therefore reached through `co`,
which imports a public name on first use, or are imported inside a function.
"""
