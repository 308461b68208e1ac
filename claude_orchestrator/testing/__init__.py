"""Test code that uses Claude Code, with the real CLI and no account. See docs/testing.md."""

from claude_orchestrator.testing.cloud import ScriptedCloud, ScriptedSession
from claude_orchestrator.testing.github.pull import ScriptedPull
from claude_orchestrator.testing.github.repository import ScriptedRepository
from claude_orchestrator.testing.github.service import ScriptedGitHub
from claude_orchestrator.testing.model import ScriptedModel
from claude_orchestrator.testing.script import Script

__all__ = [
    "Script",
    "ScriptedCloud",
    "ScriptedGitHub",
    "ScriptedModel",
    "ScriptedPull",
    "ScriptedRepository",
    "ScriptedSession",
]
