"""The CLI's built-in tools, and the rules that name them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from claude_orchestrator.checking import suggest
from claude_orchestrator.errors import InvalidInput

READING_TOOLS = ("Read", "Glob", "Grep")
WRITING_TOOLS = ("Edit", "Write", "NotebookEdit")
NETWORK_TOOLS = ("WebFetch", "WebSearch")
QUESTION_TOOL = "AskUserQuestion"
ASKING_TOOLS = (QUESTION_TOOL, "ExitPlanMode")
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
_NO_PATH = re.compile(r"""^(\$|%\w+%|["']|[^/]*,)|\{.*,.*\}|:\*$""")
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


def enforceable(rule: str, offered: Collection[str] = KNOWN_TOOLS) -> str:
    """A deny or ask rule in the form that the CLI heeds.

    Raises if the CLI would pass it over, unless it is about a tool that is not offered anyway.
    """
    if not (found := _ANY_RULE.fullmatch(rule)):
        if (tool := tool_name(rule)) in KNOWN_TOOLS and tool not in (*offered, *_PATH_TOOLS):
            return tool
        raise InvalidInput(f"{rule!r:.200} is not a tool rule. Write it as 'Read(./.env)' is.")
    tool, detail = found[1], (found[2] or "").strip()
    check_known((), [tool], offered)
    if detail in ("", "*"):
        return with_path_tool(rule)
    if tool == "Bash":
        # ":*" counts only at the end, and " *" anywhere.
        return f"Bash({re.sub(r':[*](?= )', ' *', found[2])})"
    if tool.startswith("mcp__") or (tool == "WebSearch" and tool in offered):
        advice = f"Name the whole tool: {tool!r}."
    elif tool == "WebFetch" and tool in offered and not re.fullmatch(r"domain:[^/\s]+", detail):
        advice = "Name a host: 'WebFetch(domain:example.com)'."
    elif tool in _PATH_TOOLS and _NO_PATH.search(detail):
        advice = "Give one path as in a .gitignore, with no variable, quotes, braces or ':*'."
    else:
        return with_path_tool(rule)
    raise InvalidInput(f"The rule {rule!r:.200} would have no effect. {advice}")


def may_leave_cwd(rule: str) -> bool:
    return tool_name(rule) in (*READING_TOOLS, *WRITING_TOOLS) and bool(_LEAVES_CWD.search(rule))


def check_known(
    requested: Collection[str], denied: Collection[str], offered: Collection[str] = KNOWN_TOOLS
) -> None:
    for tool in sorted({*requested, *denied} - set(KNOWN_TOOLS)):
        import difflib

        # Any tool may be denied, but a misspelt denial would leave the tool in place.
        is_close = difflib.get_close_matches(tool.capitalize(), offered, cutoff=0.7)
        is_misspelt = is_close and tool not in _OTHER_TOOLS and "*" not in tool
        if not tool.startswith("mcp__") and (tool in requested or is_misspelt):
            raise InvalidInput(f"Unknown tool {tool!r}. {suggest(tool.capitalize(), KNOWN_TOOLS)}")
