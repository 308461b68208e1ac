"""Roles and subagents: instructions, and a limit on what Claude may do as it follows them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from string import ascii_lowercase

from claude_orchestrator.checking import check_text, check_type, suggest
from claude_orchestrator.errors import InvalidInput

MAX_PROMPT_BYTES = 10_000_000
_MAX_INSTRUCTION_BYTES = 1_000_000
_READING = (
    "You cannot change anything. Use Read, Glob and Grep for files. Bash runs only git commands "
    "that read, such as `git log`, `git show`, `git diff`, `git blame` and `git status`, from the "
    "current folder. Any other program is denied, also in a pipe, so shorten output with git's own "
    "options, and do not look for a way round. If a change is needed, describe it."
)
_WRITING = (
    "You work in a git worktree of your own. Whatever you leave in it is committed to a branch "
    "for you, so leave no scratch files. Do not push, switch branches or edit other checkouts."
)
# These show settings, which may hold tokens, use the network, or open any file that they are given.
_UNCONFINED_GIT = ("config", "remote", "ls-remote", "*--ignore-revs-file", "*--no-index")


def reading_denials() -> list[str]:
    """Deny rules that narrow the CLI's read-only Bash to git.

    The CLI takes `xargs head`, `grep -R` and others for read-only, though they can show any file,
    its own environment included. Rules cannot say "all but git", so every other start is denied.
    """
    starts = [*(f"{kept}{c}" for kept in ("", "g") for c in ascii_lowercase), "["]
    starts += [f"git {words}" for words in _UNCONFINED_GIT]
    return [f"Bash({start}*)" for start in starts if not "git".startswith(start)]


@dataclass(frozen=True)
class Agent:
    """A subagent that Claude may hand work to, for the `agents` option.

    It can do no more than the run itself may.

    Attributes:
        description: What it is for. Claude reads this to decide when to use it.
        prompt: Its instructions.
        tools: The tools that it may use. With None, it has those of the run.
        model: Its model's name or alias. With None, the CLI chooses.
    """

    description: str
    prompt: str
    tools: Sequence[str] | None = None
    model: str | None = None

    def __post_init__(self) -> None:
        check_text("agent's description", self.description, MAX_PROMPT_BYTES)
        check_text("agent's prompt", self.prompt, MAX_PROMPT_BYTES)
        check_type("An agent's tools", self.tools, Sequence[str] | None)
        check_type("An agent's model", self.model, str | None)


@dataclass(frozen=True)
class Role:
    """Instructions for Claude, together with a limit on what it may do, for the `role` option.

    The built-in roles can be given by name: "explorer", "reviewer", "security_reviewer", "critic"
    and "architect" only read, and "implementer" writes. Make a `Role` to define your own.

    Attributes:
        name: The role's name, which Claude is told too.
        instructions: The text that is added to the system prompt.
        writes: With True, Claude may edit files, and does so in a worktree of its own. With False,
            it can only read.
    """

    name: str
    instructions: str = field(repr=False)
    _: KW_ONLY
    writes: bool = False

    def __post_init__(self) -> None:
        check_text("role's name", self.name, 200)
        check_text("role's instructions", self.instructions, _MAX_INSTRUCTION_BYTES)
        check_type("writes", self.writes, bool)

    @classmethod
    def built_in(cls) -> list[Role]:
        """Return the roles that can be given by name."""
        return list(_BUILT_IN.values())

    @classmethod
    def named(cls, name: str) -> Role:
        """Return the built-in role with this name.

        Case does not matter, and "-" or a space may stand for "_".

        Raises:
            InvalidInput: There is no such role.
        """
        check_type("A role's name", name, str)
        key = "_".join(name.lower().replace("-", " ").split())
        if key not in _BUILT_IN:
            raise InvalidInput(f"Unknown role {name!r:.80}. {suggest(key, _BUILT_IN)}")
        return _BUILT_IN[key]

    @property
    def system_prompt(self) -> str:
        """All that the role adds to the system prompt: its name, instructions and limits."""
        limits = _WRITING if self.writes else _READING
        return f"Your role: {self.name}.\n\n{self.instructions}\n\n{limits}"


_ROLES = (
    Role(
        "explorer",
        "Find out how this code works, and answer the question that you are asked. Search widely "
        "first, then follow the real path from its entry point, through callers, configuration "
        "and tests. Lead with the answer. Back each claim with a path and line, and keep what you "
        "read apart from what you infer. If you did not find something, say where you looked.",
    ),
    Role(
        "reviewer",
        "Review the change for faults that its author would want to mend. Read the diff, then the "
        "code round it and its callers. Look for wrong results, unhandled failures, races, broken "
        "compatibility, and behaviour that no test covers. Before you report a fault, find the "
        "input or sequence that triggers it. List findings worst first, each with path and line, "
        "the trigger, the effect and the smallest fix. Leave out matters of taste. If you find "
        "nothing, say so, and say what you checked.",
    ),
    Role(
        "security_reviewer",
        "Look for weaknesses that an attacker could use. First establish who controls which "
        "input, and what is worth protecting. Trace untrusted data to commands, queries, paths, "
        "templates, deserializers and outgoing requests. Check authorization on every path, the "
        "handling of secrets, and unsafe defaults. For each finding give path and line, what the "
        "attacker needs and gains, its severity and a fix. Mark whatever you could not trace from "
        "end to end as unconfirmed. Say where a secret is, and never quote it.",
    ),
    Role(
        "critic",
        "Test the plan or claim that you are given by trying to refute it. State the assumptions "
        "that it rests on, and check each against the code and its history. Look for the case in "
        "which it fails, the cost that it hides, and a simpler way to the same end. Give your few "
        "strongest objections, each with its evidence and what would settle it. Grant what holds "
        "up. End with a verdict: go ahead, change it (say how), or drop it.",
    ),
    Role(
        "architect",
        "Design the change before anyone builds it. Learn the existing structure, conventions and "
        "constraints first, and prefer what fits them. Weigh the realistic options, recommend "
        "one, and say what it gives up. Name the files, interfaces and data that change, and how "
        "existing users and data carry over. Give the steps in an order in which each can be "
        "tested and shipped. Close with the risks and the questions that are still open.",
    ),
    Role(
        "implementer",
        "Make the change that you are asked for, completely, and nothing else. Read the code "
        "round it first, and follow its conventions. Mend causes rather than symptoms. Add or "
        "update tests, and run them if you have a shell; never weaken one to make it pass. End "
        "with what you changed, what you checked and how, and whatever is unchecked or undone.",
        writes=True,
    ),
)
_BUILT_IN = {role.name: role for role in _ROLES}
