"""The scripts through which a session's CLI reaches its keeper: its hooks, and its editor."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from claude_orchestrator.interactive.machine.messages import Hook, Payload
from claude_orchestrator.jobs.children import Children
from claude_orchestrator.text import LineSplitter, parse_line

_TOLD = ("SessionStart", "Stop", "StopFailure", "PreCompact", "PostCompact")
AFTER_TOOL = ("PostToolUse", "PostToolUseFailure")
_ASKED = ("UserPromptSubmit", "PermissionRequest")
# A slow `approve` is waited for, so the CLI's limit must not come first.
_HOOK_SECONDS = 20 * 86400
# Each FIFO is opened for reading and writing, which never blocks.
_SCRIPT = """\
cat > "$$.in" || exit 0
if [ "$mode" = ask ]; then [ -p "$$.wake" ] || mkfifo "$$.wake"; exec 3<> "$$.wake"; fi
echo "$$" 1<> events
if [ "$mode" = ask ]; then read -r answer <&3; [ -z "$answer" ] || exec cat "$$.out"; fi
"""
_EDITOR = "claude-orchestrator-editor"


def install_hooks(scratch: Path, *, holds_calls: bool = False) -> dict[str, Any]:
    """Write the hooks' files, and return the settings that switch them on."""
    folder = scratch / "hooks"
    folder.mkdir()
    os.mkfifo(folder / "events", 0o600)
    (folder / "hook").write_text(_SCRIPT)

    def entry(mode: str) -> list[dict[str, Any]]:
        command = f"cd {shlex.quote(str(folder))} && mode={mode} && . ./hook"
        return [{"hooks": [{"type": "command", "command": command, "timeout": _HOOK_SECONDS}]}]

    told = (*_TOLD, *(AFTER_TOOL if holds_calls else ()))
    table = dict.fromkeys(told, entry("tell")) | dict.fromkeys(_ASKED, entry("ask"))
    return {"hooks": table, "disableAllHooks": False}


def install_editor(scratch: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Write the program for Ctrl-G, and return the variables that name it.

    It hands over `editor_text` and deletes it. With no such file, a person gets their own editor.
    """
    text, script = shlex.quote(str(editor_text(scratch))), scratch / _EDITOR
    theirs = shlex.quote(f'{env.get("VISUAL") or env.get("EDITOR") or "vi"} "$@"')
    script.write_text(
        f'#!/bin/sh\n[ -f {text} ] || exec /bin/sh -c {theirs} sh "$@"\n'
        f'cat {text} > "$1" && rm {text}\n'
    )
    script.chmod(0o700)
    if " " in str(script):
        # The CLI splits the variable at spaces, and knows no quoting.
        return {"VISUAL": _EDITOR, "PATH": f"{env.get('PATH', os.defpath)}:{scratch}"}
    return {"VISUAL": str(script)}


def editor_text(scratch: Path) -> Path:
    return scratch / "prompt"


class HookListener:
    """Each hook leaves its payload in a file, and its name in a FIFO."""

    def __init__(self, scratch: Path, children: Children, on_hook: Callable[[Hook], None]) -> None:
        self._folder = scratch / "hooks"
        self._on_hook = on_hook
        self._lines = LineSplitter()
        children.watch(os.open(self._folder / "events", os.O_RDWR), self._read)

    def answer(self, name: str, output: Payload) -> None:
        wake = self._folder / f"{name}.wake"
        if output:
            (self._folder / f"{name}.out").write_text(json.dumps(output))
        # The hook is gone if a person answered first, or the turn was interrupted.
        with contextlib.suppress(OSError):
            descriptor = os.open(wake, os.O_WRONLY | os.O_NONBLOCK)
            try:
                wake.unlink()
                os.write(descriptor, b"out\n" if output else b"\n")
            finally:
                os.close(descriptor)

    def is_waiting(self, name: str) -> bool:
        """Whether the hook still holds its FIFO open."""
        try:
            os.close(os.open(self._folder / f"{name}.wake", os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def _read(self, data: bytes) -> None:
        for name in (line.decode() for line in self._lines.feed(data) if line.isdigit()):
            file = self._folder / f"{name}.in"
            payload = parse_line(file.read_bytes())
            file.unlink()
            self._on_hook(Hook(name, payload))
