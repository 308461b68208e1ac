"""The items that a batch file's `each` stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from claude_orchestrator.commands.output import tell
from claude_orchestrator.commands.reading import read_stdin
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import brief, printable

MOST_ITEMS = 100_000


def items_of(each: Sequence[str], folder: Path) -> list[str]:
    """In the order of the globs, each item once. A glob after "!" leaves out what it matches."""
    from wcmatch import glob

    globs = [pattern for pattern in each if not pattern.startswith("!")]
    items = dict.fromkeys(
        item for each in globs for item in (_lines() if each == "-" else _matches(each, folder))
    )
    if unwanted := [pattern[1:].rstrip("/") for pattern in each if pattern.startswith("!")]:
        below = [f"{pattern}/**" for pattern in unwanted]
        flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB
        for item in glob.globfilter(list(items), [*unwanted, *below], flags=flags):
            del items[item]
    if not items:
        raise InvalidInput("each leaves no item. Give it a glob that matches, such as 'src/*.py'.")
    if len(items) > MOST_ITEMS:
        raise InvalidInput(f"each gives over {MOST_ITEMS:,} items. Split the batch.")
    for item in (item for item in items if printable(item) != item or "\n" in item):
        raise InvalidInput(
            f"each gives {brief(item)}, which has a control character or is not UTF-8. Rename it, "
            "or leave it out with a glob that starts with '!'."
        )
    return list(items)


def _lines() -> list[str]:
    lines = (line.strip() for line in re.split(r"[\r\n\0]", read_stdin("The list of items")))
    if items := list(filter(None, lines)):
        return items
    raise InvalidInput("each is '-', and no item came on stdin. Pipe in one item to a line.")


def _matches(pattern: str, folder: Path) -> list[str]:
    from wcmatch import glob

    # A name such as [id].tsx means itself.
    is_name = bool(pattern) and "*" not in pattern and os.path.lexists(folder / pattern)
    flags = glob.GLOBSTAR | glob.BRACE | glob.GLOBTILDE
    paths = [pattern] if is_name else glob.iglob(pattern, flags=flags, root_dir=folder)
    found = set(map(os.path.normpath, paths))
    if pattern.endswith("**"):
        found = {path for path in found if not (folder / path).is_dir()}
    if not found:
        how = "Write '/' between folders" if "\\" in pattern else "Correct it, or set cwd"
        raise InvalidInput(f"each has {brief(pattern)}, which matches nothing in {folder}. {how}.")
    # Unless they are all that it matches, as with "logs/*", ignored files are not what is meant.
    if (ignored := _ignored(found, folder)) and ignored != found:
        tell(f"Left out of {pattern}, since git ignores them: {len(ignored):,}")
        found -= ignored
    # A command would take such a name for an option.
    return [f"./{path}" if path.startswith("-") else path for path in sorted(found)]


def _ignored(paths: set[str], folder: Path) -> set[str]:
    from claude_orchestrator.workspace.git import Git, find_root

    if (root := find_root(folder)) is None:
        return set()
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = {root / path for path in Git(root).fields(*listing)}
    whole = {path: Path(os.path.normpath(folder / path)) for path in paths}
    return {path for path, at in whole.items() if not ignored.isdisjoint([at, *at.parents])}
