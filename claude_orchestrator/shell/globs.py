"""Globs such as `*.txt`, which turn into an option if a file's name begins with a dash.

Such a name is looked for twice: before the line runs, to refuse it whole, and by bash where it
expands the glob, since the line may make files or go to other folders.
"""

from __future__ import annotations

import contextlib
import fnmatch
import os
from collections.abc import Iterable

from claude_orchestrator.shell.words import Step, Word, refusal

OUR_NAME = "_allow_list_glob"
_MOST_MOVES = 6
_MOST_GLOBS = 100
_ADVICE = "which would be read as an option. Begin it with ./."
# It takes an array's name and a glob's matches, and leaves `$?` as it was.
_STORE_MATCHES = (
    "NAME() { local NAME_status=$? NAME_match; "
    'for NAME_match in "${@:2}"; do case $NAME_match in -*) '
    f"""printf "The allow-list stopped here: a glob matches '%s', {_ADVICE}\\n" """
    '"$NAME_match" >&2; exit 126;; esac; done; '
    """eval "$1"'=("${@:2}")'; return $NAME_status; }; """
).replace("NAME", OUR_NAME)


def folders_entered(start: str, steps: Iterable[Step]) -> set[str]:
    """Return the first folders that a line may work in, as far as it writes them out."""
    commands = (step for step in steps if isinstance(step, list))
    moves = [c[-1].start for c in commands if c[0].value in ("cd", "pushd") and c[-1].literal]
    folders = {start}
    for move in moves[:_MOST_MOVES]:
        folders |= {os.path.normpath(os.path.join(folder, move)) for folder in folders}
    return folders


def check_matches(globs: list[Word], folders: Iterable[str]) -> None:
    """Refuse a glob that matches a name with a leading dash now."""
    for glob in globs[_MOST_GLOBS:]:
        raise refusal(glob, "the line has too many globs to check. Begin them with ./.")
    for folder in sorted(folders):
        with contextlib.suppress(OSError):
            names = sorted(name for name in os.listdir(folder) if name.startswith("-"))
            for glob in globs:
                # With quotes or a slash, fnmatch finds nothing. Those are left to bash's check.
                for name in fnmatch.filter(names, glob.source.replace("[^", "[!")):
                    raise refusal(glob, f"in {folder} it matches {name!r}, {_ADVICE}")


def with_checks(line: str, globs: list[Word]) -> str:
    """Return the line with each of the globs expanded and checked just before its command.

    `sort *.txt` becomes `{ store matches *.txt && :; sort "${matches[@]}"; }`, so the command gets
    the very names that were checked. The `&& :` keeps `set -e` from acting on an earlier `$?`.
    """
    edits: list[tuple[int, int, str]] = []
    for number, glob in enumerate(globs):
        assert glob.place is not None
        array, (position, start, end) = f"{OUR_NAME}_{number}", glob.place
        edits += [
            (start, start, f" {{ {OUR_NAME} {array} {glob.source} && :; "),
            (position, position + len(glob.source), f'"${{{array}[@]}}"'),
            (end, end, "; }"),
        ]
    for start, end, text in sorted(edits, reverse=True):
        line = line[:start] + text + line[end:]
    return _STORE_MATCHES + line
