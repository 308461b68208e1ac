"""What a person has chosen in a running CLI, as flags for the one that takes its place."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from claude_orchestrator.claude.options.flags import grouped
from claude_orchestrator.claude.screen.dialogs import permission_mode
from claude_orchestrator.claude.stream.transcript import Entry, command_output

_BYPASS = "bypassPermissions"
_SKIP, _MAY_SKIP = "--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"
# Claude can write to its transcript, so bypass is never taken from there.
_RECORDED_MODES = {"default": "manual"} | {
    mode: mode for mode in ("manual", "acceptEdits", "plan", "auto", "dontAsk")
}
_FAMILY = re.compile(r"\b(opus|sonnet|haiku|fable)\b", re.IGNORECASE)
_MODEL_ARGUMENT = re.compile(r"<command-name>/model<.*<command-args>\s*([^\s<]*)", re.DOTALL)
_EFFORT = re.compile(r"Set effort level to (\w+)")


def with_choices(argv: Sequence[str], screen: str, entries: Iterable[Entry]) -> list[str]:
    """The command, with the mode, model and effort that its CLI was left with.

    Args:
        screen: What that CLI showed last.
        entries: What it added to its transcript, in which it notes its mode as it exits.
    """
    recorded, model, effort = "", _Model(_value(argv, "--model")), ""
    for entry in entries:
        recorded = str(entry.get("permissionMode") or recorded)
        model.add(entry, is_planning=recorded == "plan")
        if found := _EFFORT.match(command_output(entry) or ""):
            effort = found[1]
    command = _with_mode(argv, permission_mode(screen) or _RECORDED_MODES.get(recorded))
    if effort in ("low", "medium", "high", "xhigh", "max"):
        command = _with_value(command, "--effort", effort)
    return _with_value(command, "--model", model.name) if model.name else command


class _Model:
    """`name` is empty while the CLI, which resumes with the last reply's model, needs no flag."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._argument = ""
        self._is_only_family = False

    def add(self, entry: Entry, *, is_planning: bool) -> None:
        output = command_output(entry) or ""
        match entry:
            case {"attachment": {"type": "model", "identity": {"modelId": str(used)}}}:
                if is_planning and "haiku" in self.name:
                    return  # The CLI plans with a larger model.
                # This also tells of a switch by Alt-P, or from before a /clear.
                is_other = _FAMILY.search(self.name) and self.name.partition("[")[0] not in used
                if is_other or self._is_only_family:
                    self.name, self._is_only_family = used, False
            case _ if output.startswith("Set model to"):
                self._switch(output)
            case {"message": {"content": str(text)}} | {"content": str(text)}:
                if text.startswith("<command-name>") and (found := _MODEL_ARGUMENT.match(text)):
                    self._argument = found[1]

    def _switch(self, output: str) -> None:
        """From its list, /model tells only a model's title, such as "Sonnet 5.6 (1M context)"."""
        family = _FAMILY.search(output)
        self._is_only_family = not self._argument and "(default)" not in output
        if self._argument:
            self.name = self._argument
        elif family and self._is_only_family:
            self.name = family[1].lower() + ("[1m]" if "1M" in output else "")
        else:
            self.name = "default"


def _with_mode(argv: Sequence[str], mode: str | None) -> list[str]:
    names = {name for name, _ in grouped(argv)}
    began_in_bypass = _SKIP in names or _value(argv, "--permission-mode") == _BYPASS
    if mode == _BYPASS:
        # Only flags that allowed it before may lead there. Settings that did so still apply.
        may_return = _MAY_SKIP in names and not began_in_bypass
        return _with_value(argv, "--permission-mode", mode) if may_return else list(argv)
    if began_in_bypass:
        # Shift-Tab still reaches bypass, as it did. If the mode is unknown, it is not assumed.
        argv = [*_without(_without(argv, _SKIP), _MAY_SKIP), _MAY_SKIP]
        mode = mode or "manual"
    return _with_value(argv, "--permission-mode", mode) if mode else list(argv)


def _value(argv: Sequence[str], flag: str) -> str:
    given = ["=".join(words).partition("=")[2] for name, words in grouped(argv) if name == flag]
    return given[-1] if given else ""


def _with_value(argv: Sequence[str], flag: str, value: str) -> list[str]:
    return list(argv) if _value(argv, flag) == value else [*_without(argv, flag), f"{flag}={value}"]


def _without(argv: Sequence[str], flag: str) -> list[str]:
    return [word for name, words in grouped(argv) if name != flag for word in words]
