"""The items that a batch file's `each` stands for."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from claude_orchestrator.commands.finding import place_of
from claude_orchestrator.commands.output import tell
from claude_orchestrator.commands.reading import read_stdin
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import brief, printable
from claude_orchestrator.workspace.stamps import is_within

MOST_ITEMS = 100_000


def items_of(each: Sequence[str], folder: Path) -> list[str]:
    """In the order of the globs, each item once. A glob after "!" leaves out what it matches."""
    from wcmatch._wcparse import PatternLimitException

    try:
        found = (_lines(folder) if g == "-" else _matches(g, folder) for g in each if g[:1] != "!")
        items = dict.fromkeys(itertools.chain.from_iterable(found))
        for pattern in (pattern for pattern in each if pattern[:1] == "!"):
            for item in _excluded(pattern, list(items), folder):
                del items[item]
    except PatternLimitException:
        raise InvalidInput("each has braces with over 1,000 choices. Use a wildcard.") from None
    if not items:
        raise InvalidInput("each leaves no item. Give it a glob that matches, such as 'src/*.py'.")
    if len(items) > MOST_ITEMS:
        raise InvalidInput(f"each gives over {MOST_ITEMS:,} items. Split the batch.")
    for item in (item for item in items if printable(item) != item or "\n" in item):
        raise InvalidInput(
            f"each gives {brief(item)}, which has a control character or is not UTF-8. Rename it, "
            "or leave it out with a glob that starts with '!'."
        )
    # A command would take such a name for an option.
    return [f"./{i}" if i[0] == "-" and os.path.lexists(folder / i) else i for i in items]


def _lines(folder: Path) -> list[str]:
    lines = (line.strip() for line in re.split(r"[\r\n\0]", read_stdin("The list of items")))
    items = [_relative(t, folder) if os.path.lexists(folder / t) else t for t in lines if t]
    if not items:
        raise InvalidInput("each is '-', and no item came on stdin. Pipe in one item to a line.")
    return items


def _relative(path: str, folder: Path) -> str:
    """A task works in a copy of the repository, and an absolute path would lead out of that."""
    if os.path.isabs(path := os.path.normpath(path)):
        real = Path(path).parent.resolve() / Path(path).name
        return os.path.relpath(real, folder) if real.is_relative_to(place_of(folder)) else path
    return path


def _as_glob(pattern: str, folder: Path) -> str:
    """The name of a file that exists, such as [id].tsx, means itself."""
    from wcmatch import glob

    is_name = "*" not in pattern and os.path.lexists(folder / pattern)
    return glob.escape(pattern) if is_name else pattern


def _on_disk(pattern: str, folder: Path) -> set[str]:
    from wcmatch import glob

    flags = glob.GLOBSTAR | glob.BRACE | glob.GLOBTILDE
    paths = glob.iglob(_as_glob(pattern, folder), flags=flags, root_dir=folder)
    return {_relative(path, folder) for path in paths}


def _matches(pattern: str, folder: Path) -> list[str]:
    found = _on_disk(pattern, folder)
    if pattern.endswith("**"):
        found = {path for path in found if not (folder / path).is_dir()}
    if not found:
        raise _matches_nothing(pattern, folder)
    # Unless they are all that it matches, as with "logs/*", these are not what is meant.
    if (apart := _not_in_worktrees(found, folder)) == found:
        tell(f"All of {pattern} is ignored by git or in a submodule, so worktrees may lack it.")
    elif apart:
        tell(f"Left out of {pattern}, as ignored by git or in a submodule: {len(apart):,}")
        found -= apart
    return sorted(found)


def _excluded(pattern: str, items: list[str], folder: Path) -> list[str]:
    from wcmatch import glob

    bare = _as_glob(os.path.normpath(pattern[1:]), folder)
    paths = _on_disk(pattern[1:], folder)
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB
    named = set(glob.globfilter(items, [bare, f"{bare}/**"], flags=flags))
    if not (named or paths):
        raise _matches_nothing(pattern, folder)
    return [item for item in items if item in named or is_within(item, paths)]


def _not_in_worktrees(paths: set[str], folder: Path) -> set[str]:
    from claude_orchestrator.workspace.git import Git, find_root

    if (root := find_root(folder)) is None:
        return set()
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = {str(root / path) for path in Git(root).fields(*listing)}
    whole = {path: Path(os.path.normpath(folder / path)) for path in paths}
    nested = {at for at in {at.parent for at in whole.values()} if find_root(at) != root}
    inside = {path: at for path, at in whole.items() if root in at.parents}
    return {
        path for path, at in inside.items() if at.parent in nested or is_within(str(at), ignored)
    }


def _matches_nothing(pattern: str, folder: Path) -> InvalidInput:
    how = "Write '/' between folders" if "\\" in pattern else "Correct it, or set cwd"
    return InvalidInput(f"each has {brief(pattern)}, which matches nothing in {folder}. {how}.")
