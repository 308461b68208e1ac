"""Test code that uses Claude Code, with the real CLI and no account. See docs/testing.md."""

from claude_orchestrator.testing.cloud import ScriptedCloud, ScriptedSession
from claude_orchestrator.testing.model import ScriptedModel
from claude_orchestrator.testing.script import Script

__all__ = ["Script", "ScriptedCloud", "ScriptedModel", "ScriptedSession"]
