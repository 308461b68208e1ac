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
# Tools of this or an earlier CLI that are never offered, and whose names are close to ours.
_OTHER_TOOLS = (
    *("BashOutput", "ListAgents", "MultiEdit", "NotebookRead", "TodoRead", "TodoWrite"),
    *("TaskCreate", "TaskGet", "TaskList", "TaskOutput", "TaskStop", "TaskUpdate", "ToolSearch"),
)
# The CLI starts a new rule at a comma or a space after any closing bracket.
_TOOL_RULE = re.compile(r"[\w*-]+(\((?![^)]*\).*[,\s])[^\0]*\))?", re.DOTALL)
_ANY_RULE = re.compile(r"([\w*.-]+)(?:\(([^\0]*)\))?", re.DOTALL)
# The CLI takes a path only in rules for Read and Edit, which then hold for these tools too.
_PATH_TOOLS = {
    **dict.fromkeys(READING_TOOLS, "Read"),
    **dict.fromkeys((*WRITING_TOOLS, "MultiEdit"), "Edit"),
}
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
    return tuple(map(with_path_tool, given))


def denying_rules(option: str, given: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(enforceable, tool_rules(option, given)))


def with_path_tool(rule: str) -> str:
    tool, _, rest = rule.partition("(")
    if tool not in _PATH_TOOLS or not rest:
        return rule
    path = rest.removesuffix(")").strip()
    return tool if path in ("", "*") else f"{_PATH_TOOLS[tool]}({path})"


def is_about_files(rule: str) -> bool:
    return tool_name(rule) in _PATH_TOOLS


def has_path(rule: str) -> bool:
    return is_about_files(rule) and "(" in rule


def enforceable(rule: str) -> str:
    """A deny or ask rule in the form that the CLI heeds. Raises if it would pass the rule over."""
    if not (found := _ANY_RULE.fullmatch(rule)):
        raise InvalidInput(f"{rule!r:.200} is not a tool rule. Write it as 'Read(./.env)' is.")
    tool, detail = found[1], (found[2] or "").strip()
    check_known((), [tool])
    advice = None
    if detail and detail != "*":
        if tool.startswith("mcp__") or tool == "WebSearch":
            advice = f"Name the whole tool: {tool!r}."
        elif tool == "WebFetch" and not re.fullmatch(r"domain:[^/\s]+", detail):
            advice = "Name a host: 'WebFetch(domain:example.com)'."
        elif tool == "Bash" and ":*" in detail.removesuffix(":*").replace(":*/", ""):
            advice = "':*' may only end a rule. Elsewhere write ' *'."
        elif tool in _PATH_TOOLS and re.match(r"\$|%\w+%|[\"']", detail):
            advice = "A path takes no variable or quotes. Start it with './', '~/' or '//'."
    if advice:
        raise InvalidInput(f"The rule {rule!r:.200} would have no effect. {advice}")
    return with_path_tool(rule)


def may_leave_cwd(rule: str) -> bool:
    return tool_name(rule) in (*READING_TOOLS, *WRITING_TOOLS) and bool(_LEAVES_CWD.search(rule))


def check_known(requested: Collection[str], denied: Collection[str]) -> None:
    for tool in sorted({*requested, *denied} - set(KNOWN_TOOLS)):
        advice = suggest(tool.capitalize(), KNOWN_TOOLS)
        # Any tool may be denied, but a misspelt denial would leave the tool in place.
        harmless = tool not in requested and (tool in _OTHER_TOOLS or not advice.startswith("Did"))
        harmless |= tool not in requested and "*" in tool
        if not (tool.startswith("mcp__") or harmless):
            raise InvalidInput(f"Unknown tool {tool!r}. {advice}")
