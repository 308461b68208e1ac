"""Loading a prompt through the CLI's Ctrl-G, which keeps tabs and is quick for long text."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from claude_orchestrator.claude.screen import keys
from claude_orchestrator.claude.screen.console import Console
from claude_orchestrator.claude.screen.dialogs import ENTER
from claude_orchestrator.errors import SessionError

_NAME = "claude-orchestrator-editor"
_LOAD_SECONDS = 30


def install(scratch: Path, env: Mapping[str, str]) -> dict[str, str]:
    """Write the editor, and return the variables that name it. A person still gets their own."""
    prompt, script = shlex.quote(str(scratch / "prompt")), scratch / _NAME
    theirs = shlex.quote(f'{env.get("VISUAL") or env.get("EDITOR") or "vi"} "$@"')
    script.write_text(
        f'#!/bin/sh\n[ -f {prompt} ] || exec /bin/sh -c {theirs} sh "$@"\n'
        f'cat {prompt} > "$1" && rm {prompt}\n'
    )
    script.chmod(0o700)
    if " " in str(script):
        # The CLI splits the variable at spaces, and knows no quoting.
        return {"VISUAL": _NAME, "PATH": f"{env.get('PATH', os.defpath)}:{scratch}"}
    return {"VISUAL": str(script)}


def enter_through_editor(console: Console, scratch: Path, text: str) -> None:
    """Load checked text into an empty box, and submit it."""
    prompt, before = scratch / "prompt", console.box()
    console.refuse_dialog()
    prompt.write_bytes(f"{text} ".encode())
    try:
        console.terminal.write(keys.EDIT)
        loaded = console.wait(
            lambda: not prompt.exists() and console.box() not in (None, "", before), _LOAD_SECONDS
        )
    finally:
        prompt.unlink(missing_ok=True)
    if not loaded:
        raise SessionError(
            "The CLI did not load the prompt through its editor, so it was not submitted. Check "
            f"that programs in {scratch.parent} may run, or set TMPDIR. {console.shown()}",
            code="PROMPT_NOT_ACCEPTED",
        )
    console.terminal.write(ENTER)
