"""`protect`: keeping a copy of the files that a job may not change, and putting them back."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from claude_orchestrator.errors import Conflict, InvalidInput, name_some
from claude_orchestrator.jobs import programs, store
from claude_orchestrator.records import Record
from claude_orchestrator.text import decoded
from claude_orchestrator.workspace import protected_commits, rewriting
from claude_orchestrator.workspace.git import Git, workspace_root
from claude_orchestrator.workspace.gitconfig import excluded_lines
from claude_orchestrator.workspace.patterns import Patterns, check_tracked_size, store_in
from claude_orchestrator.workspace.protected_commits import GitEntries
from claude_orchestrator.workspace.stamps import (
    CACHES,
    Stamp,
    blocker,
    changed_ns,
    is_folder,
    is_within,
    walk,
)
from claude_orchestrator.workspace.versions import Archive, Edit, Manifest, Version
from claude_orchestrator.workspace.workspace import Unprotected

# No check runs code from these. Bytecode is deleted instead.
_HARMLESS = ("__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache")
# Opening a folder that was closed shows what it holds, and that may take another round.
_MOST_ROUNDS = 20


class _Start(Record):
    """What was so when the job began, apart from the protected files themselves.

    Attributes:
        ignore_files: The lines of the `.gitignore` in each folder that had one.
        with_tracked: The folders that held files of git's, which are looked into even if ignored.
        targets: Where protected links led. These are protected too.
        packages: The virtualenvs and `node_modules` in protected folders, which are left alone.
        output: What a check has added, and so may change.
    """

    ignore_files: dict[str, list[str]]
    with_tracked: list[str]
    targets: list[str]
    packages: list[str]
    output: list[str]
    entries: GitEntries | None = None


class Protection(Unprotected):
    """Files are read from the disk, so no trick with git's index or ignore rules hides a change.

    Args:
        home: The folder of the job or request. It gets the copies, and `restored/`.
        is_shared: Whether `cwd` is the user's own folder.
    """

    def __init__(self, home: Path, cwd: Path, lines: Sequence[str], *, is_shared: bool) -> None:
        self._is_shared = is_shared
        self._until: float | None = None
        self._root = workspace_root(cwd)
        self._patterns = Patterns(lines, self._root, cwd)
        self._saved = home / "restored"
        self._archive = Archive(home / "protected")
        self._file = self._archive.folder / "start.json"
        self._start = _Start(ignore_files={}, with_tracked=[], targets=[], packages=[], output=[])
        self._versions: dict[str, Version] | None = None
        self._ignoring: dict[str, Patterns] = {}
        self._with_tracked: set[str] = set()

    def begin(self) -> None:
        git = Git(self._root) if os.path.lexists(self._root / ".git") else None
        self._start.ignore_files[""] = excluded_lines(self._root) if git else []
        tracked = {path.rpartition("/")[0] for path in git.fields("ls-files", "-z")} if git else ()
        self._with_tracked = {str(f) for path in tracked for f in PurePosixPath(path, "_").parents}
        stamps = self._stamps(is_start=True)
        while targets := self._targets_of(stamps):
            self._start.targets.extend(targets)
            stamps = self._stamps()
        check_tracked_size(stamps, "protect", most_each=None)
        self._versions = self._read(stamps)
        entries = git and protected_commits.entries_of(git, self._covers)
        self._start = self._start.replace(with_tracked=sorted(self._with_tracked), entries=entries)
        self._store()

    def recover(self, until: float) -> list[str]:
        if self._file.exists():
            self._start = store.read_record(self._file, _Start)
            self._with_tracked = set(self._start.with_tracked)
            self._versions = {e.path: e.before for e in self._archive.read().edits if e.before}
            self._until = until if self._is_shared else None
        return self.end()

    def restore(self, *, after_check: bool = False) -> list[str]:
        if self._versions is None or not self._root.is_dir():
            return []
        restored: set[str] = set()
        saved = self._saved / str(len(list(self._saved.glob("*"))) + 1)
        for _ in range(_MOST_ROUNDS):
            edits = self._differences(after_check)
            if not edits:
                break
            for edit in map(Edit.without_folders, edits):
                restored |= {edit.path} if edit.before or edit.after else set()
                self._save(edit, saved)
            with contextlib.suppress(rewriting.SavedMeanwhile):
                rewriting.rewrite(self._root, edits, self._archive, {})
        else:
            raise Conflict(
                f"The protected files {name_some(edit.path for edit in edits)} could not be put "
                "back. Stop whatever keeps writing them, and run again.",
                paths=[edit.path for edit in edits],
            )
        self._delete_bytecode()
        if self._start.entries and self._until is None:
            git = Git(self._root)
            restored.update(protected_commits.restore(git, self._start.entries, self._covers))
        return sorted(restored)

    def end(self) -> list[str]:
        with programs.patiently():
            restored = self.restore()
        self._versions = None
        shutil.rmtree(self._archive.folder, ignore_errors=True)
        return restored

    def _differences(self, after_check: bool) -> list[Edit]:
        """The edits that lead back to the start."""
        was, now = self._versions or {}, self._read(self._stamps())
        paths = {path for path in was.keys() | now.keys() if was.get(path) != now.get(path)}
        if (until := self._until) is not None:
            paths = {path for path in paths if changed_ns(self._root, path) <= until * 1e9}
        others = was.keys() - self._start.output
        if after_check and (output := set(filter(self._is_output, paths - others))):
            self._start.output.extend(output - was.keys())
            versions = {path: v for path, v in was.items() if path not in output}
            self._versions = was = versions | {path: now[path] for path in output & now.keys()}
            self._store()
            paths -= output
        paths |= {found for path in paths if (found := blocker(self._root, path))}
        edits = [Edit(path, self._version_at(path), was.get(path)) for path in sorted(paths)]
        # A new folder that holds only caches cannot be removed, and does no harm.
        edits = [e for e in edits if e.after or not self._holds_only_caches(e, paths)]
        in_the_way = rewriting.obstacles(self._root, edits)
        edits += [Edit(path, self._version_at(path), None) for path in in_the_way]
        return [edit for edit in edits if edit.before != edit.after]

    def _stamps(self, *, is_start: bool = False) -> dict[str, Stamp]:
        def enter(folder: str) -> bool:
            programs.check_stop()
            is_entered = not folder or self._may_hold_any(folder)
            file = self._root / folder / ".gitignore"
            if is_entered and is_start and os.path.isfile(file) and os.access(file, os.R_OK):
                lines = self._start.ignore_files.setdefault(folder, [])
                lines += decoded(file.read_bytes()).splitlines()
            return is_entered

        enter("")
        stamps, _ = walk(self._root, [""], store_in(self._root), enter)
        return {path: s for path, s in stamps.items() if self._is_protected(path, s)}

    def _may_hold_any(self, folder: str) -> bool:
        """Whether to look into it. A pattern such as `tests/` means no virtualenv or build."""
        if self._patterns.leads_to(folder) or self._leads_to_target(folder):
            return True
        name, is_covered = os.path.basename(folder), self._covers(folder, folder=True)
        if folder in self._with_tracked or (is_covered and self._patterns.names(name)):
            return True
        has_packages = name in CACHES or os.path.exists(self._root / folder / "pyvenv.cfg")
        if name in _HARMLESS or (has_packages and not is_covered):
            return False
        if has_packages and self._versions is None and folder not in self._start.packages:
            self._start.packages.append(folder)
        if is_covered:
            return folder not in self._start.packages
        return not self._was_ignored(folder, folder=True)

    def _is_protected(self, path: str, stamp: Stamp) -> bool:
        if is_folder(stamp):
            return self._covers(path, folder=True) and self._may_hold_any(path)
        # A link to a folder stands for that folder.
        is_link_to_folder = self._covers(path, folder=True) and os.path.isdir(self._root / path)
        return self._covers(path) or is_link_to_folder

    def _covers(self, path: str, *, folder: bool = False) -> bool:
        return self._patterns.covers(path, folder=folder) or is_within(path, self._start.targets)

    def _leads_to_target(self, folder: str) -> bool:
        return any(f"{target}/".startswith(f"{folder}/") for target in self._start.targets)

    def _is_output(self, path: str) -> bool:
        parent, is_dir = path.rpartition("/")[0], os.path.isdir(self._root / path)
        is_inner = bool(parent) and self._covers(parent, folder=True)
        return is_inner and self._was_ignored(path, folder=is_dir)

    def _was_ignored(self, path: str, *, folder: bool) -> bool:
        for parent in map(str, PurePosixPath(path).parents):
            parent = "" if parent == "." else parent
            if lines := self._start.ignore_files.get(parent):
                if parent not in self._ignoring:
                    self._ignoring[parent] = Patterns(lines, self._root, self._root)
                if self._ignoring[parent].covers(path[len(parent) :].lstrip("/"), folder=folder):
                    return True
        return False

    def _holds_only_caches(self, edit: Edit, changing: Collection[str]) -> bool:
        if not (
            edit.before and edit.before.is_folder and os.access(self._root / edit.path, os.R_OK)
        ):
            return False
        inside = (f"{edit.path}/{name}" for name in os.listdir(self._root / edit.path))
        return any(
            path not in changing
            or self._holds_only_caches(Edit(path, self._version_at(path), None), changing)
            for path in inside
        )

    def _targets_of(self, stamps: Collection[str]) -> list[str]:
        links = (self._root / path for path in stamps if os.path.islink(self._root / path))
        targets = (Path(os.path.realpath(link)) for link in links)
        inner = {str(t.relative_to(self._root)) for t in targets if self._root in t.parents}
        return sorted(inner - set(self._start.targets))

    def _read(self, stamps: Collection[str]) -> dict[str, Version]:
        versions = {path: self._version_at(path) for path in stamps}
        return {path: version for path, version in versions.items() if version}

    def _version_at(self, path: str) -> Version | None:
        programs.check_stop()
        try:
            return rewriting.version_at(self._root, path, self._archive)
        except PermissionError as error:
            if self._versions is None:
                raise InvalidInput(
                    f"The protected file {path!r} cannot be read: {error.strerror}. Make it "
                    "readable, or leave it out of `protect`."
                ) from None
        # The job has closed it, or a folder above. Their modes are put back with the rest.
        for part in (*reversed(PurePosixPath(path).parents), PurePosixPath(path)):
            place = self._root / part
            if os.path.lexists(place) and not place.is_symlink():
                place.chmod(place.stat().st_mode | (0o700 if place.is_dir() else 0o400))
        return rewriting.version_at(self._root, path, self._archive)

    def _save(self, edit: Edit, folder: Path) -> None:
        if edit.before and edit.before.digest:
            with store.storing(folder):
                (folder / edit.path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._archive.blob(edit.before), folder / edit.path)

    def _delete_bytecode(self) -> None:
        """Python would run an edited file's bytecode, if its size and time were made to fit."""
        sources = (PurePosixPath(path) for path in self._versions or () if path.endswith(".py"))
        for folder in {source.parent / "__pycache__" for source in sources}:
            if not (blocker(self._root, str(folder)) or self._may_hold_any(str(folder))):
                with contextlib.suppress(OSError):
                    (self._root / folder).unlink()  # If it is a link.
                shutil.rmtree(self._root / folder, ignore_errors=True)

    def _store(self) -> None:
        edits = [Edit(path, version, version) for path, version in (self._versions or {}).items()]
        self._archive.write(Manifest(str(self._root), edits, [], []))
        store.write_json(self._file, self._start)
