"""What a keeper needs in order to start the CLI, headless or not."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import decoded
from claude_orchestrator.workspace.git import find_root
from claude_orchestrator.workspace.spec import WorkspaceSpec

MAX_INSTRUCTION_BYTES = 4_000_000
_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?<!\S)@(\S+)")
_IMPORT_DEPTH = 5


class CliSpec(WorkspaceSpec):
    """The part of a spec that runs and sessions share.

    Attributes:
        argv: The command line, less what can be known only once the workspace exists.
        scratch: A private folder for files that may hold secrets. The driver deletes it.
        appended: Text for the system prompt.
        project_instructions: Whether those of `cwd` go into the system prompt too.
    """

    argv: list[str]
    scratch: str
    appended: str | None
    project_instructions: bool
    load_settings: bool = False

    def whole_argv(self) -> list[str]:
        """Write the added system prompt, and return the command line that names it."""
        of_project = project_instructions(Path(self.cwd)) if self.project_instructions else []
        text = "\n\n".join(filter(None, [*of_project, self.appended]))
        path = Path(self.scratch, "system.md")
        path.write_text(text, encoding="utf-8", errors="replace")
        # Without this, a resumed conversation keeps the system prompt that it began with.
        argv = [*self.argv, "--system-prompt-snapshot=off"]
        return [*argv, f"--append-system-prompt-file={path}"] if text else argv


def project_instructions(cwd: Path) -> list[str]:
    """Each file from the repository's root down to `cwd`, and what those import with `@path`."""
    root = find_root(cwd) or cwd
    texts: dict[Path, str] = {}
    for folder in reversed([f for f in (cwd, *cwd.parents) if f.is_relative_to(root)]):
        for path in (*(folder / name for name in _NAMES), *_rules(folder / ".claude/rules", root)):
            _collect(path, root, texts, _IMPORT_DEPTH)
    return [
        f"Project instructions from {path.relative_to(root)}:\n\n{text}"
        for path, text in texts.items()
    ]


def _rules(folder: Path, root: Path) -> Iterator[Path]:
    if Path(os.path.realpath(folder)).is_relative_to(root):
        yield from sorted(folder.rglob("*.md"))


def _collect(path: Path, root: Path, texts: dict[Path, str], depth: int) -> None:
    real = Path(os.path.realpath(path))
    if real in texts or not real.is_relative_to(root) or not os.path.isfile(real):
        return
    if ".git" in real.relative_to(root).parts or not os.access(real, os.R_OK):
        return
    if real.stat().st_size + sum(map(len, texts.values())) > MAX_INSTRUCTION_BYTES:
        raise InvalidInput(
            f"With {real}, the project's instructions pass {MAX_INSTRUCTION_BYTES:,} bytes. "
            "Shorten them, or pass project_instructions=False."
        )
    texts[real] = decoded(real.read_bytes())
    for name in _IMPORT.findall(_CODE.sub("", texts[real].replace("\0", ""))) if depth else ():
        _collect(real.parent / name.rstrip(".,;:)"), root, texts, depth - 1)
