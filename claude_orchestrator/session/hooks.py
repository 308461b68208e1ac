"""How the CLI's hooks reach the keeper: a few lines of sh, a file for each payload, and a FIFO."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from claude_orchestrator.jobs.children import Children
from claude_orchestrator.text import LineSplitter, parse_line

Payload = dict[str, Any]
Answer = Callable[[Payload], None]

_TOLD = ("SessionStart", "Stop", "StopFailure", "PreCompact", "PostCompact")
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


def install(scratch: Path) -> dict[str, Any]:
    """Write the hooks' files, and return the settings that switch them on."""
    folder = scratch / "hooks"
    folder.mkdir()
    os.mkfifo(folder / "events", 0o600)
    (folder / "hook").write_text(_SCRIPT)

    def entry(mode: str) -> list[dict[str, Any]]:
        command = f"cd {shlex.quote(str(folder))} && mode={mode} && . ./hook"
        return [{"hooks": [{"type": "command", "command": command, "timeout": _HOOK_SECONDS}]}]

    table = dict.fromkeys(_TOLD, entry("tell")) | dict.fromkeys(_ASKED, entry("ask"))
    return {"hooks": table, "disableAllHooks": False}


class HookListener:
    """Calls `on_hook(payload, answer)`. The CLI waits for `answer` on a prompt or a permission."""

    def __init__(
        self, scratch: Path, children: Children, on_hook: Callable[[Payload, Answer], None]
    ) -> None:
        self._folder = scratch / "hooks"
        self._on_hook = on_hook
        self._lines = LineSplitter()
        children.watch(os.open(self._folder / "events", os.O_RDWR), self._read)

    def _read(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if line.isdigit():
                self._take(line.decode())

    def _take(self, name: str) -> None:
        letter = self._folder / f"{name}.in"
        payload = parse_line(letter.read_bytes())
        letter.unlink()
        self._on_hook(payload, lambda output: self._answer(name, output))

    def _answer(self, name: str, output: Payload) -> None:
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
