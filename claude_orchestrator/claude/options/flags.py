"""Reading CLI command lines that others wrote."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from claude_orchestrator.errors import InvalidInput

# Any flag that is in neither list takes the next word as its value, unless that is a flag too.
_SWITCHES = {
    *("--allow-account-switch", "--allow-dangerously-skip-permissions", "--ax-screen-reader"),
    *("--bare", "--brief", "--chrome", "-c", "--continue", "--dangerously-skip-permissions"),
    *("--disable-slash-commands", "--exclude-dynamic-system-prompt-sections", "--fork-session"),
    *("--forward-subagent-text", "--ide", "--include-hook-events", "--include-partial-messages"),
    *("--no-chrome", "--no-session-persistence", "--replay-user-messages", "--restricted"),
    *("--safe-mode", "--strict-mcp-config", "--tmux", "--verbose"),
    *("--bg", "--background", "--desktop", "-h", "--help", "-p", "--print", "-v", "--version"),
}
_LISTS = {
    *("--add-dir", "--allowedTools", "--allowed-tools", "--betas", "--disallowedTools"),
    *("--disallowed-tools", "--file", "--mcp-config", "--tools"),
}
# Free text, which may itself start with a dash.
_TEXTS = {"--append-system-prompt", "--system-prompt", "-n", "--name"}
# These choose the conversation or make its folder, which a restart must not do again.
_ONCE_ONLY = {
    *("-c", "--continue", "-r", "--resume", "--session-id", "--fork-session", "--from-pr"),
    *("--teleport", "-w", "--worktree", "--tmux", "--file"),
}
_HARMLESS_WITH_VALUE = ("-d", "--debug", "--prompt-suggestions")
_HARMLESS = (
    *_HARMLESS_WITH_VALUE,
    *("--verbose", "--ide", "--no-chrome", "--disable-slash-commands"),
    "--exclude-dynamic-system-prompt-sections",
)


def grouped(arguments: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag's name, with its words. The name is "" for words that belong to no flag."""
    rest = list(arguments)
    while rest:
        words = [rest.pop(0)]
        if words[0] == "--":
            yield "", words + rest
            return
        if not words[0].startswith("-"):
            yield "", words
            continue
        name = words[0].partition("=")[0] if words[0].startswith("--") else words[0][:2]
        if name == words[0] and name not in _SWITCHES:
            while rest and (name in _TEXTS or not rest[0].startswith("-")):
                words.append(rest.pop(0))
                if name not in _LISTS:
                    break
        yield name, words


def lasting_command(argv: Sequence[str]) -> list[str]:
    """A CLI's command line without its first prompt and its choice of conversation."""
    start = 1
    if os.path.basename(argv[0]) in ("node", "bun"):
        start = next((n + 1 for n, word in enumerate(argv) if n and word[:1] != "-"), 1)
    groups = (words for name, words in grouped(argv[start:]) if name and name not in _ONCE_ONLY)
    return [*argv[:start], *(word for words in groups for word in words)]


def harmless_flags(arguments: Sequence[str]) -> list[str]:
    """The arguments, one word to a flag. Raises unless none can widen what Claude may do."""
    flags = []
    for name, words in grouped(arguments):
        plain = words == [name] or name in _HARMLESS_WITH_VALUE
        if not (name in _HARMLESS and plain and all(word.isprintable() for word in words)):
            raise InvalidInput(
                f"claude_args may not hold {' '.join(words)!r:.80}. Use an option for it, or one "
                f"of: {', '.join(_HARMLESS)}."
            )
        value = words[0].removeprefix(name).removeprefix("=") or "".join(words[1:])
        long_name = "--debug" if name == "-d" else name
        flags.append(f"{long_name}={value}" if value else long_name)
    return flags


def refuse_bypass(arguments: Sequence[str]) -> None:
    for name, words in grouped(arguments):
        sets_mode = name in ("--permission-mode", "--settings")
        if "dangerously" in name or (sets_mode and "bypassPermissions" in "".join(words)):
            raise InvalidInput(
                f"{name} would switch off the CLI's permission checks, which this library never "
                "does. Allow what is needed with --allowedTools."
            )
