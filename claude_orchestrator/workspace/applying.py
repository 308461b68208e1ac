"""Merging stored changes into a checkout as it is now, or undoing them, all or nothing.

Beside its manifest, an archive records what its applies have done and no revert has undone. An
apply that has begun is recorded apart, and is added to that once it is known how far it got.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from claude_orchestrator.errors import Conflict, GitError, OrchestratorError, StoreError, name_some
from claude_orchestrator.jobs import locks, store
from claude_orchestrator.workspace import rewriting
from claude_orchestrator.workspace.git import Git, is_bare, workspace_root
from claude_orchestrator.workspace.stamps import blocker
from claude_orchestrator.workspace.store_clones import is_store_clone
from claude_orchestrator.workspace.three_way import merged
from claude_orchestrator.workspace.versions import (
    Archive,
    Edit,
    Manifest,
    Version,
    archives_of,
    by_path,
)

_APPLIED, _APPLYING = "applied", "applying"
_NEW_FOLDER = Version(0o40755)


def holding_checkout(folder: Path) -> contextlib.AbstractContextManager[int]:
    """The lock that anything which may write in a checkout holds meanwhile."""
    root = workspace_root(folder)
    return locks.holding(
        f"checkout:{root}",
        f"Another job may be writing in {root}. Wait for it or cancel it (`claude-orchestrator "
        "jobs` lists it), or give each run a worktree with worktree=True.",
    )


def was_applied(archive: Archive) -> bool:
    return archive.exists(_APPLIED) or archive.exists(_APPLYING)


def revert(archive: Archive) -> None:
    manifest = archive.read()
    if manifest.branch and manifest.edits and not was_applied(archive):
        raise GitError(
            f"The work is on the branch {manifest.branch} and was never applied, so the checkout "
            "has nothing to revert. To drop the work, discard it.",
            code="NOT_APPLIED",
        )
    with _writing_in(manifest, "revert") as root:
        done = by_path([] if manifest.branch else manifest.edits) | _applied(root, archive)
        rewriting.remove_drafts(root, done)
        fitted = {
            path: _way_back("revert", manifest, edit, rewriting.version_at(root, path, archive))
            for path, edit in done.items()
        }
        _carry_out("revert", manifest, _plan("revert", root, fitted), archive)
        # The files are back, and a record that is out of date does no harm to the next revert.
        with contextlib.suppress(StoreError):
            if was_applied(archive):
                archive.write(manifest._replace(edits=[]), _APPLIED)


@contextlib.contextmanager
def reverting(root: Path, archives: Sequence[Archive], record: Archive) -> Iterator[None]:
    """Undo changes that were made in `root`, newest first, and make them again if the block raises.

    `record` gets what is overwritten, and a manifest of what is done.
    """
    undone = Manifest(str(root), [], [], [])
    with _writing_in(undone, "rewind"):
        now: dict[str, Version | None] = {}
        wanted: dict[str, Version | None] = {}
        owners: dict[str, Sequence[int]] = {}
        misfits = set()
        for archive in archives:
            manifest = archive.read()
            record.borrow(archive, manifest.edits)
            owners |= manifest.owners
            undone.uncovered.extend(sorted({*manifest.uncovered} - {*undone.uncovered}))
            for edit in manifest.edits:
                if (path := edit.path) not in now:
                    now[path] = wanted[path] = rewriting.version_at(root, path, record)
                # A file may fit only an older change, if the newer ones have been reverted.
                if back := _way_back("rewind", manifest, edit, wanted[path]):
                    wanted[path] = back.after
                    misfits.discard(path)
                else:
                    misfits.add(path)
        rewriting.remove_drafts(root, now)
        fitted = {p: None if p in misfits else Edit(p, now[p], wanted[p]) for p in now}
        planned = _plan("rewind", root, fitted)
        _carry_out("rewind", undone._replace(owners=owners), planned, record)
        try:
            record.write(undone._replace(edits=planned))
            yield
        except BaseException:
            again = [Edit(path, after, before) for path, before, after in planned]
            rewriting.rewrite(root, again, record, {})
            raise


def apply(archive: Archive) -> None:
    manifest = archive.read()
    with _writing_in(manifest, "apply") as root:
        if is_store_clone(root):
            raise GitError(
                "Work that was started with `repo` has no checkout to apply to. Publish it, or "
                "give `changes.patch` to `git apply` in a clone of your own."
            )
        if is_bare(root):
            raise GitError(
                f"{root} is a bare repository, and has no files to apply to. Merge the branch "
                f"{manifest.branch} in one of its worktrees."
            )
        taken, placed = _applied_earlier(root, manifest, archive)
        own, wanted = _applied(root, archive), by_path(manifest.edits)
        # A follow-up may have undone what an earlier run did.
        wanted |= {p: Edit(p, e.before, e.before) for p, e in taken.items() if p not in wanted}
        rewriting.remove_drafts(root, wanted)
        now = {path: rewriting.version_at(root, path, archive) for path in wanted | placed}
        _check_not_sparse(root, [p for p, edit in wanted.items() if edit.before and not now[p]])
        placed = {path: edit for path, edit in placed.items() if edit.after == now[path]}
        is_repeated = bool(own) and archive.read(_APPLIED).commits == manifest.commits
        fitted: dict[str, Edit | None] = {}
        for path, edit in wanted.items():
            if is_repeated and path in own and path not in placed and own[path].after == now[path]:
                fitted[path] = Edit(path, now[path], now[path])
                continue
            bases = [edit.before]
            if path in taken:
                bases.insert(0 if path in placed else 1, taken[path].after)
            merges = (merged(edit._replace(before=base), now[path], archive) for base in bases)
            fitted[path] = next(filter(None, merges), None)
        planned = _plan("apply", root, fitted)
        # One revert undoes the earlier runs' applies too, wherever nothing came between.
        archive.write(manifest._replace(edits=list((own | placed).values())), _APPLIED)
        archive.write(manifest._replace(edits=planned), _APPLYING)
        try:
            _carry_out("apply", manifest._replace(owners={}), planned, archive)
        finally:
            with contextlib.suppress(OrchestratorError, OSError):  # The next call does it, too.
                _applied(root, archive)


@contextlib.contextmanager
def _writing_in(manifest: Manifest, verb: str) -> Iterator[Path]:
    root = Path(manifest.root)
    if not root.is_dir():
        raise GitError(f"The checkout {root} is gone. Put it back there to {verb} the changes.")
    try:
        with holding_checkout(root):
            yield root
    except OSError as error:
        raise _write_failed(verb, error, "No file was touched.") from error


def _plan(verb: str, root: Path, fitted: Mapping[str, Edit | None]) -> list[Edit]:
    """The edits to make. Raises if any does not fit."""
    planned = [edit for edit in fitted.values() if edit and edit.before != edit.after]
    misfits = [path for path, edit in fitted.items() if not edit]
    if clashes := misfits or rewriting.obstacles(root, planned):
        ready = [p for p, e in fitted.items() if e and e.before == e.after and _is_file(e.after)]
        state = f" Already as the {verb} would leave them: {name_some(ready)}." if ready else ""
        raise _conflict(verb, clashes, f"Nothing was touched.{state}")
    return _with_new_folders(root, planned)


def _carry_out(verb: str, manifest: Manifest, planned: list[Edit], archive: Archive) -> None:
    """Record what the edits overwrite, and make them."""
    root = Path(manifest.root)
    if planned:
        archive.write(manifest._replace(edits=planned), f"{verb}-{time.time_ns()}")
    try:
        rewriting.rewrite(root, planned, archive, manifest.owners)
    except rewriting.SavedMeanwhile as saved:
        others = [edit for edit in planned if edit.path not in saved.args]
        raise _conflict(verb, list(saved.args), _state(verb, root, others, archive)) from None
    except OSError as error:
        raise _write_failed(verb, error, _state(verb, root, planned, archive)) from error


def _state(verb: str, root: Path, planned: list[Edit], archive: Archive) -> str:
    """For a message: where a rewrite that failed, and was rolled back, has left the files."""
    files = [edit for edit in map(Edit.without_folders, planned) if edit.before != edit.after]
    done = []
    for path, _, after in files:
        with contextlib.suppress(OrchestratorError, OSError):
            done += [path] if rewriting.version_at(root, path, archive) == after else []
    if not done:
        return "The files are as they were."
    rest = name_some(sorted({edit.path for edit in files} - {*done})) or "none"
    return f"The {verb} is done for {name_some(done)}. Still as they were: {rest}."


def _conflict(verb: str, paths: list[str], state: str) -> Conflict:
    return Conflict(
        f"Cannot {verb}: {name_some(paths)} changed in the checkout as well. {state} Undo or move "
        "those edits and try again, or work from `changes.diff`.",
        paths=paths,
    )


def _write_failed(verb: str, error: OSError, state: str) -> GitError:
    return GitError(
        f"Cannot {verb}: {error}. {state} Mend that and call {verb}() again to finish.",
        code="WRITE_FAILED",
    )


def _way_back(verb: str, manifest: Manifest, edit: Edit, current: Version | None) -> Edit | None:
    """None if the file is neither as the edit left it nor as it found it."""
    if edit.path in manifest.moved_in and current is None:
        edit = edit._replace(after=None)
    elif edit.path in manifest.moved_in and current == edit.after:
        raise Conflict(
            f"Cannot {verb}: the file at {edit.path!r} is older than the job, which moved it "
            "there, and may be the only copy. Nothing was touched. Move it to where it belongs "
            "and try again.",
            paths=[edit.path],
        )
    back, files = Edit(edit.path, current, edit.before), edit.without_folders()
    return back if back.without_folders().before in (files.before, files.after) else None


def _applied(root: Path, archive: Archive) -> dict[str, Edit]:
    """What the applies did to each path, with the part of the latest that took effect."""
    applied = by_path(archive.read(_APPLIED).edits if archive.exists(_APPLIED) else [])
    if archive.exists(_APPLYING):
        latest = archive.read(_APPLYING)
        rewriting.remove_drafts(root, by_path(latest.edits))
        for edit in latest.edits:
            first = applied.get(edit.path)
            if rewriting.version_at(root, edit.path, archive) == edit.before:
                continue
            if first and first.after in (edit.before, edit.after):
                edit = edit._replace(before=first.before)
            applied[edit.path] = edit
        applied = {path: edit for path, edit in applied.items() if edit.before != edit.after}
        with store.storing(archive.folder):
            archive.write(latest._replace(edits=list(applied.values())), _APPLIED)
            archive.forget(_APPLYING)
    return applied


def _applied_earlier(
    root: Path, manifest: Manifest, archive: Archive
) -> tuple[dict[str, Edit], dict[str, Edit]]:
    """Of the latest earlier run on this branch that is applied: its edits, and what they did."""
    for earlier in archives_of(manifest.earlier):
        if placed := _applied(root, earlier):
            taken = earlier.read().edits
            archive.borrow(earlier, [*taken, *placed.values()])
            return by_path(taken), placed
    return {}, {}


def _check_not_sparse(root: Path, absent: list[str]) -> None:
    """A file that a sparse checkout leaves out is absent, and has not been deleted."""
    if absent and os.path.lexists(root / ".git"):
        listed = Git(root).fields("ls-files", "-z", "-t", ok=(0, 128))
        if outside := sorted({line[2:] for line in listed if line[0] == "S"} & {*absent}):
            raise Conflict(
                f"Cannot apply: the checkout's sparse set leaves out {name_some(outside)}. Nothing "
                "was touched. Widen it with `git sparse-checkout add`, or merge the branch.",
                paths=outside,
            )


def _with_new_folders(root: Path, edits: list[Edit]) -> list[Edit]:
    """Each folder that the edits need becomes an edit too, so that it is undone with them."""
    whole = by_path(edits)
    for path in {str(p) for edit in edits if edit.after for p in Path(edit.path).parents[:-1]}:
        if path in whole and whole[path].after is None:
            whole[path] = whole[path]._replace(after=_NEW_FOLDER)
        elif path not in whole and (blocker(root, path) or not os.path.lexists(root / path)):
            whole[path] = Edit(path, None, _NEW_FOLDER)
    return list(whole.values())


def _is_file(version: Version | None) -> bool:
    return bool(version and not version.is_folder)
