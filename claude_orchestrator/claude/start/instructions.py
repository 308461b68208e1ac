"""The instruction files that the CLI would not load by itself, or would load wrongly.

It loads the project's. It cannot be given the user's without their hooks and grants, it does not
look above the checkout from a worktree, and it reads every file as UTF-8.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from claude_orchestrator.claude.start.path_rules import escaped
from claude_orchestrator.claude.start.settings import config_folder, home_folder, project_folders
from claude_orchestrator.claude.start.skills import files_in
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import FRONT_MATTER, decoded, is_utf16

MAX_INSTRUCTION_BYTES = 4_000_000
_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_RULES = ".claude/rules"
INSTRUCTION_FILES = (*_NAMES, "AGENTS.md", _RULES)
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+)")
_IMPORT_DEPTH = 5


def add_instructions(
    spec: CliSpec, env: Mapping[str, str], excluded: Sequence[str], target: Path
) -> list[str]:
    """Copy those files to `target`, as rules. Returns what the CLI must then leave out."""
    cwd, config = Path(spec.cwd), config_folder(env)
    files, folders = _Files(home_folder(env), excluded), project_folders(cwd)
    left_out = [f"{escaped(folders[0])}/**/.git/**"]
    if not spec.load_settings:
        for path in (config / "CLAUDE.md", *_rules_in(config / "rules")):
            files.add(path, lambda _: True)
        # A project in the home folder would get them a second time.
        left_out += [f"{escaped(config)}/CLAUDE.md", f"{escaped(config)}/rules/**"]
    if spec.worktree:
        above = set(Path(spec.worktree.root).parents)
        for folder in sorted(above - set(cwd.parents)):
            for path in _in_folder(folder):
                if not path.is_relative_to(config):
                    files.add(path, lambda _: True, depth=0)
        for folder in set(folders[0].parents) - above:
            names = [n for n in INSTRUCTION_FILES if not (folder / n).is_relative_to(config)]
            left_out += [f"{escaped(folder / name)}{end}" for name in names for end in ("", "/**")]
    copied = dict(files.texts)

    def is_in_project(path: Path) -> bool:
        return path.is_relative_to(folders[0]) and ".git" not in path.relative_to(folders[0]).parts

    for path in () if spec.load_settings else (p for f in folders for p in _in_folder(f)):
        if path.exists() and not is_in_project(Path(os.path.realpath(path))):
            left_out.append(escaped(path))
        files.add(path, is_in_project)
    # The CLI follows no import that leaves `cwd`, even if it stays in the repository.
    unread = [
        *files.unread,
        *(p for p in files.imported if p not in copied and cwd not in p.parents),
    ]
    copied |= {path: files.texts[path] for path in unread}
    for number, (path, text) in enumerate(copied.items()):
        (target / _RULES).mkdir(parents=True, exist_ok=True)
        (target / _RULES / f"{number:04}.md").write_bytes(
            _copy(path, text).encode(errors="replace")
        )
    return left_out + list(map(escaped, unread))


class _Files:
    """Instruction files, with what they import by `@path`.

    Attributes:
        unread: Those in UTF-16, which the CLI cannot read, and what they import.
    """

    def __init__(self, home: Path, excluded: Sequence[str]) -> None:
        self.texts: dict[Path, str] = {}
        self.unread: list[Path] = []
        self.imported: list[Path] = []
        self._home = home
        self._excluded = excluded
        self._size = 0

    def add(self, path: Path, may_read: Callable[[Path], bool], depth: int = _IMPORT_DEPTH) -> None:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return
        real = Path(os.path.realpath(path))
        is_excluded = any(fnmatch.fnmatchcase(str(path), pattern) for pattern in self._excluded)
        if real in self.texts or is_excluded or not may_read(real):
            return
        self._size += real.stat().st_size
        if self._size > MAX_INSTRUCTION_BYTES:
            raise InvalidInput(
                f"With {real}, the instructions pass {MAX_INSTRUCTION_BYTES:,} bytes. "
                "Shorten them, or pass project_instructions=False."
            )
        content = real.read_bytes()
        self.texts[real] = text = decoded(content).replace("\0", "")
        known = len(self.texts)
        self.imported += [real] if depth < _IMPORT_DEPTH else []
        for name in dict.fromkeys(_IMPORT.findall(_CODE.sub("", text)) if depth else ()):
            name = name.replace("\\ ", " ").partition("#")[0].rstrip(".,;:)")
            named = self._home / name[2:] if name.startswith("~/") else real.parent / name
            self.add(named, may_read, depth - 1)
        if is_utf16(content):
            self.unread += list(self.texts)[known - 1 :]


def _in_folder(folder: Path) -> list[Path]:
    names = _NAMES if any(os.path.exists(folder / name) for name in _NAMES) else ["AGENTS.md"]
    return [*(folder / name for name in names), *_rules_in(folder / _RULES, folder)]


def _rules_in(folder: Path, within: Path | None = None) -> list[Path]:
    return [path for path in files_in(folder, within) if path.suffix == ".md"]


def _copy(path: Path, text: str) -> str:
    """A copy cannot wait for a matching file to be read, so it says which files it is about."""
    front = FRONT_MATTER.match(text)
    scope = " They hold only for the `paths` below." if front and "paths:" in front[1] else ""
    return f"These instructions are from {path}.{scope}\n\n{text}"
