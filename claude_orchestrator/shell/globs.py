"""Globs such as `*.txt`, which turn into an option if a file's name begins with a dash."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable

from claude_orchestrator.shell.words import Step, Word, refusal

_MOST_FOLDERS = 100
_MOST_SLASHES = 20


def folders_entered(start: str, steps: Iterable[Step]) -> list[str]:
    """Return the folders that a line may work in, as far as it writes them out."""
    folders = [start]
    for step in steps:
        if isinstance(step, list) and step[0].value in ("cd", "pushd") and step[-1].literal:
            reached = (os.path.join(folder, step[-1].start) for folder in folders)
            folders = [*folders, *filter(os.path.isdir, reached)][:_MOST_FOLDERS]
    return folders


def check_matches(globs: Iterable[Word], folders: list[str]) -> None:
    """Refuse a glob that matches a name with a leading dash now."""
    names: list[str] = []
    for folder in folders:
        with contextlib.suppress(OSError):
            names += [name for name in os.listdir(folder) if name.startswith("-")]
    for glob in globs:
        if glob.source.count("/") > _MOST_SLASHES:
            raise refusal(glob, "it is too deep to be checked. Begin it with ./.")
        # fnmatch reads quotes and brackets differently from bash, so they match anything here.
        pattern = re.sub(r"""(?s)[\['"\\].*""", "*", glob.source.partition("/")[0])
        for name in fnmatch.filter(names, pattern):
            raise refusal(
                glob, f"it matches {name!r}, which would be read as an option. Begin it with ./."
            )


def without_options(globs: Iterable[Word]) -> str:
    """Return bash code that keeps such names from the globs, should one appear after the check."""
    patterns = {"-*" + "/*" * n for glob in globs for n in range(glob.source.count("/") + 1)}
    # Setting GLOBIGNORE switches dotglob on.
    return f"GLOBIGNORE='{':'.join(sorted(patterns))}'; shopt -u dotglob; " if patterns else ""
