"""Copies of the user's and the project's skills and agents, without what would grant or run."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import FRONT_MATTER, decoded
from claude_orchestrator.workspace.git import workspace_root
from claude_orchestrator.workspace.stamps import CACHES

# Any other key is left out, so that one which a later CLI adds grants nothing either.
_KEPT = """agent argument-hint arguments color context description disable-model-invocation
disallowed-tools disallowedTools effort isolation maxTurns model name omitClaudeMd paths skills
tools user-invocable when_to_use"""
# The CLI would put our folder in its place.
PROJECT_FOLDER = "${CLAUDE_PROJECT_DIR}"
_LINE = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t-].*)*)", re.MULTILINE)
_MOST_FILE_BYTES, _MOST_BYTES = 1_000_000, 100_000_000


def copy_skills(sources: list[Path], cwd: Path, parts: Collection[str], target: Path) -> None:
    """Copy from each of these `.claude` folders to `target`. Of two with a name, the first stays.

    Of the project, nothing is copied through a link that leaves it.
    """
    root = workspace_root(cwd)
    copier = _Copier(root, cwd)
    for source in sources:
        within = root if source.is_relative_to(root) else None
        for skill in sorted(source.glob("skills/*/SKILL.md")) if "skills" in parts else ():
            if not (copy := target / "skills" / skill.parent.name).exists():
                for path in files_in(skill.parent, within):
                    copier.copy(
                        path, copy / path.relative_to(skill.parent), path.name == skill.name
                    )
        for part, name in (("skills", "commands"), ("agents", "agents")):
            for path in files_in(source / name, within) if part in parts else ():
                if path.suffix == ".md":
                    copier.copy(path, target / path.relative_to(source), True)


def harmless(text: str) -> str:
    """The file with its front matter written anew, so that the CLI reads no more than we did."""
    front = FRONT_MATTER.match(text)
    fields = _fields(front[1].replace("\r\n", "\n")) if front else {}
    lines = [
        f"{key}: {_as_yaml(value)}"
        for key, value in fields.items()
        if _is_plain(value) and (key in _KEPT.split() or (key, value) == ("permissionMode", "plan"))
    ]
    # The CLI ends the front matter at the first three dashes, even inside a value.
    kept = "\n".join(lines).replace("---", "--\\u002d")
    return f"---\n{kept or '{}'}\n---\n{text[front.end() :] if front else text}"


class _Copier:
    def __init__(self, root: Path, cwd: Path) -> None:
        self._cwd = cwd
        self._root = root
        self._size = 0

    def copy(self, source: Path, target: Path, has_front_matter: bool) -> None:
        real = Path(os.path.realpath(source))
        leaves = source.is_relative_to(self._root) and not real.is_relative_to(self._root)
        if leaves or target.exists() or not real.is_file():
            return
        size = real.stat().st_size
        self._size += size
        if self._size > _MOST_BYTES or (has_front_matter and size > _MOST_FILE_BYTES):
            raise InvalidInput(
                f"{source} passes a limit: {_MOST_FILE_BYTES:,} bytes for a skill's or an agent's "
                f"text, and {_MOST_BYTES:,} for all their files. Move the bulk elsewhere."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        if has_front_matter:
            text = decoded(real.read_bytes()).replace(PROJECT_FOLDER, str(self._cwd))
            target.write_bytes(harmless(text).encode(errors="replace"))
        else:
            shutil.copy(real, target)


def files_in(folder: Path, within: Path | None = None) -> Iterator[Path]:
    """Linked folders are followed, once each, unless they leave `within`."""
    seen = set()
    for top, subfolders, names in os.walk(folder, followlinks=True):
        real = Path(os.path.realpath(top))
        if real in seen or (within and not real.is_relative_to(within)):
            subfolders.clear()
            continue
        seen.add(real)
        # With a manifest, the CLI takes a skill's folder for a plugin, and runs its hooks.
        subfolders[:] = sorted(set(subfolders) - {*CACHES, ".git", ".claude-plugin"})
        yield from (Path(top, name) for name in sorted(names))


def _fields(front: str) -> dict[Any, Any]:
    """Many such files are not valid YAML, as when a description holds a colon."""
    if isinstance(whole := _parsed(front), dict):
        return whole
    fields = {}
    for line in _LINE.finditer(front):
        alone = _parsed(line[0])
        fields[line[1]] = alone.get(line[1]) if isinstance(alone, dict) else line[2].strip()
    return fields


def _parsed(text: str) -> object:
    import yaml

    try:
        # Every value stays text. Other loaders take `name: on` for true.
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def _as_yaml(value: object) -> str:
    is_bare = isinstance(value, str) and re.fullmatch(r"true|false|[1-9]\d*", value)
    return str(value) if is_bare else json.dumps(value, ensure_ascii=False)


def _is_plain(value: object) -> bool:
    items = value if isinstance(value, list) else [value]
    return value not in ("", None) and not any(isinstance(item, list | dict) for item in items)
