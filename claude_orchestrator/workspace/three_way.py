"""Fitting one edit to a file that has changed since."""

from __future__ import annotations

import stat

from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.versions import Archive, Edit, Version

_EXECUTABLE = 0o111


def merged(edit: Edit, current: Version | None, archive: Archive) -> Edit | None:
    """The edit as it applies to what the path holds now, or None if the two conflict."""
    path, base, theirs = edit
    # A path that is between being a file and a folder is left by an apply that was killed.
    is_between = current is None and any(v and v.is_folder for v in (base, theirs))
    if current in (base, theirs) or is_between:
        return Edit(path, current, theirs)
    if current and current.is_folder:
        # Whether the folder can make way is for `obstacles` to say.
        if theirs is None or theirs.is_folder:
            return Edit(path, current, current)
        return Edit(path, current, theirs) if base is None else None
    if current is None or not all(stat.S_ISREG(v.mode) for v in (base, current, theirs) if v):
        return None
    ours = archive.content(current)
    first = base and archive.content(base)
    old, new = (v and _with_line_ends_of(ours, first, archive.content(v)) for v in (base, theirs))
    if theirs is None or new is None:
        return Edit(path, current, None) if ours == old else None
    mode = _merged_mode(base or current, current, theirs)
    if ours in (old, new) or old == new:
        return Edit(path, current, archive.add_bytes(mode, new if ours == old else ours))
    if old is None:
        return None
    files = [archive.blob(archive.add_bytes(mode, content)) for content in (ours, old, new)]
    done = Git(archive.folder).attempt("merge-file", "--stdout", *files)
    return None if done.returncode else Edit(path, current, archive.add_bytes(mode, done.stdout))


def _with_line_ends_of(model: bytes, base: bytes | None, content: bytes) -> bytes:
    """`content` with the line ends of `model`: a checkout and its worktree may differ in those.

    If `base` has them too, a change of line ends is part of the work, and stays.
    """
    wanted = _line_end(model)
    if not wanted or b"\0" in content or (base is not None and _line_end(base) == wanted):
        return content
    return content.replace(b"\r\n", b"\n").replace(b"\n", wanted) if _line_end(content) else content


def _line_end(content: bytes) -> bytes | None:
    """None if there is none, or there are both."""
    crlf, all_ends = content.count(b"\r\n"), content.count(b"\n")
    return None if not all_ends or 0 < crlf < all_ends else b"\r\n" if crlf else b"\n"


def _merged_mode(base: Version, ours: Version, theirs: Version) -> int:
    """Keep the checkout's permissions, apart from a change to being executable."""
    if bool(base.mode & _EXECUTABLE) == bool(theirs.mode & _EXECUTABLE):
        return ours.mode
    if theirs.mode & _EXECUTABLE:
        return ours.mode | (ours.mode & 0o444) >> 2
    return ours.mode & ~_EXECUTABLE
