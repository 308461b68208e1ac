"""Our mod: a plugin whose code runs inside a session's CLI, and does what no hook can.

It tells the cost as each turn ends, which a status line does 0.3 s later or not at all. And it puts
a prompt in the place of a typed stand-in, so that the input box cannot alter it or act on it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.claude.screen.keys import STAND_IN
from claude_orchestrator.interactive.spending import Reading
from claude_orchestrator.jobs.store import storing


def install_mod(scratch: Path) -> None:
    constants = {
        "STAND_IN": STAND_IN,
        "PROMPT": str(swapped_text(scratch)),
        "READINGS": str(scratch / "readings"),
    }
    head = "".join(f"const {name} = {json.dumps(value)};\n" for name, value in constants.items())
    files = {
        ".claude-plugin/plugin.json": json.dumps({"name": "claude-orchestrator-session"}),
        "hooks/hooks.json": json.dumps({"modules": ["./mod.js"]}),
        "hooks/mod.js": head + Path(__file__).with_suffix(".js").read_text(encoding="utf-8"),
    }
    with storing(scratch):
        (scratch / "readings").mkdir()
        for name, text in files.items():
            (scratch / "mod" / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "mod" / name).write_text(text, encoding="utf-8")


def mod_flag(scratch: Path) -> str:
    return f"--plugin-dir={scratch / 'mod'}"


def is_forbidden(screen: str) -> bool:
    """Whether a CLI has refused to start because managed settings allow no such flag."""
    return "disableSideloadFlags" in "".join(screen.split())


def swapped_text(scratch: Path) -> Path:
    """The file with the prompt that the stand-in stands for."""
    return scratch / "swapped"


def take_readings(scratch: Path) -> Iterator[Reading]:
    """Those that the mod has left since the last call, oldest first."""
    folder = scratch / "readings"
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return
    for name in names:
        try:
            data = json.loads((folder / name).read_bytes())
            (folder / name).unlink()
        except (OSError, ValueError):
            if name == names[-1]:
                return  # It is still being written.
            continue
        match data:
            case {"event": str(event), "conversation": str(of), "total": int() | float() as total}:
                yield Reading(event, of, total)
