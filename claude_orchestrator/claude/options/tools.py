"""The CLI's built-in tools, and the rules that name them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from claude_orchestrator.checking import suggest
from claude_orchestrator.errors import InvalidInput

READING_TOOLS = ("Read", "Glob", "Grep")
WRITING_TOOLS = ("Edit", "Write", "NotebookEdit")
NETWORK_TOOLS = ("WebFetch", "WebSearch")
KNOWN_TOOLS = (*READING_TOOLS, *WRITING_TOOLS, *NETWORK_TOOLS, "Agent", "Task", "Bash", "Skill")
# The CLI starts a new rule at a comma or a space after any closing bracket.
_TOOL_RULE = re.compile(r"[\w*-]+(\((?![^)]*\).*[,\s])[^\0]*\))?", re.DOTALL)
_LEAVES_CWD = re.compile(r"\(\s*(//|~)|\.\.")


def tool_name(rule: str) -> str:
    """The tool that a rule such as `Bash(git log:*)` is about."""
    return rule.partition("(")[0]


def tool_rules(_option: str, given: Iterable[str]) -> tuple[str, ...]:
    for rule in given:
        if not _TOOL_RULE.fullmatch(rule):
            raise InvalidInput(
                f"{rule!r:.200} is not a tool rule. Give one to a list item, such as 'Edit' or "
                "'Bash(git log:*)'."
            )
    return tuple(given)


def may_leave_cwd(rule: str) -> bool:
    return tool_name(rule) in (*READING_TOOLS, *WRITING_TOOLS) and bool(_LEAVES_CWD.search(rule))


def check_known(requested: Collection[str], denied: Collection[str]) -> None:
    for tool in sorted({*requested, *denied} - set(KNOWN_TOOLS)):
        advice = suggest(tool.capitalize(), KNOWN_TOOLS)
        # Any tool may be denied, but a misspelt denial would leave the tool in place.
        harmless = tool not in requested and not advice.startswith("Did")
        if not (tool.startswith("mcp__") or harmless):
            raise InvalidInput(f"Unknown tool {tool!r}. {advice}")
