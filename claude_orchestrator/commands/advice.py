"""The library's advice, which speaks of Python, in the terms of the command."""

from __future__ import annotations

import re
from collections.abc import Container

PROGRAM = "claude-orchestrator"
# Neither a command line nor TOML has a None.
NO_LIMIT = "none"

_FOLLOW_UP = f"`{PROGRAM} follow-up JOB`"
_PHRASES = {
    r" The id of a request or a batch is only for Job\.attach\(\) and its own class\.": "",
    r"\bfollow_up\(\)": _FOLLOW_UP,
    r"\bRaise max_total_cost_usd\b": "Raise --max-total-cost-usd",
    r"\bSee permission_mode and allowed_tools\b": "See --permission-mode and --allowed-tools",
    r'\bwith permission_mode="acceptEdits"': "with --permission-mode acceptEdits",
    r"\b(merge|publish)\(\) takes `env`\. For any other,[^.]*\.": r"Give `\1` the --env.",
    r"\bbatch\.merge\(branch\)\.publish\(\)": "`batch merge` and then `batch publish --branch`",
    r"\bBatch\.load\(\)\.discard\(\)": f"`{PROGRAM} batch discard`",
    r"\bBatch\.list\(\) gives the batches, and [^.]*\.load\(\) takes a name": (
        f"`{PROGRAM} batch list` gives the batches"
    ),
    r"\bGive it to Conversation\.start\(\)\.": "Leave it out.",
    r"\bDeny\(reason\)": "--deny",
    r"\bcall again with name=(['\"])(?:\\.|(?!\1).)*\1": "run the batch file again",
    r"\b\w+\.start\(resume='([0-9a-f-]{36})'\)": rf"`{PROGRAM} run --resume \1`",
    r"\bresume='([0-9a-f-]{36})'": r"--resume \1",
    r"\b(Pass|pass|with) (rebase|force|redo|fork|worktree)=True": r"\1 --\2",
    r", or pass it as None to go on without it": "",
    r"For no limit, pass None": f"For no limit, pass '{NO_LIMIT}'",
    r"`None` for no limit": f"'{NO_LIMIT}' for no limit",
}
_SETTING = r"""\b(?P<set>\w+)=(?:(?P<switch>True|False)|["'](?P<word>\w+)["'])"""


def in_shell_terms(message: str, job_id: str = "JOB") -> str:
    """Reword the advice. A message may quote a check's output, so only our own phrases change."""
    for phrase, replacement in _PHRASES.items():
        message = re.sub(phrase, replacement, message)
    return message.replace(_FOLLOW_UP, _FOLLOW_UP.replace("JOB", job_id))


def with_flags(text: str, names: Container[str]) -> str:
    """Replace the options that the text names or sets, if they are among `names`."""

    def flag(found: re.Match[str]) -> str:
        name = found["quoted"] or found["set"]
        if name not in names:
            return found[0]
        if found["switch"] == "False":
            return flag_of(f"no_{name}")
        return f"{flag_of(name)} {found['word'] or ''}".rstrip()

    return re.sub(rf"`(?P<quoted>\w+)`|`?{_SETTING}`?", flag, text)


def flag_of(option: str) -> str:
    return f"--{option.replace('_', '-')}"
