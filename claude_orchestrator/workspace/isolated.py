"""Work in a worktree, from its making until the work is on a branch and in the job's changes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.errors import GitError, OrchestratorError, SetupFailed, StoreError
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.bash import run_step
from claude_orchestrator.jobs.keeper import AnyKeeper
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.workspace import branches, commits, copying, gitdir, imports, outside
from claude_orchestrator.workspace.applying import was_applied
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.rewriting import version_at
from claude_orchestrator.workspace.sandboxing import with_git
from claude_orchestrator.workspace.spec import WorkspaceSpec
from claude_orchestrator.workspace.versions import (
    Archive,
    Edit,
    Manifest,
    archive_of,
    archives_of,
    by_path,
    latest_archive,
    overlaid,
)
from claude_orchestrator.workspace.workspace import Workspace
from claude_orchestrator.workspace.worktree import Worktree, WorktreeState

# Until the job ends, this record of the archive has every tracked file, changed or not.
_TRACKED = "tracked"


class Isolated(Workspace):
    """Each step is stored once it is done, so that another process can finish if this one dies.

    Args:
        onlooker: For a process that is not the job's and calls only `record`, where that writes.
    """

    def __init__(
        self, folder: JobFolder, spec: WorkspaceSpec, onlooker: Archive | None = None
    ) -> None:
        assert spec.worktree is not None
        state = WorktreeState(**vars(spec.worktree), sidelined={}, litter={})
        if folder.has("worktree"):
            state = folder.read("worktree", WorktreeState)
        self._worktree = Worktree(state, spec, onlooker.folder if onlooker else None)
        self._archive = onlooker or archive_of(folder)
        self._folder = folder
        self._spec = spec

    def prepare(self, keeper: AnyKeeper | None = None) -> None:
        worktree = self._worktree
        if not worktree.state.base:
            # The caller waits for the record, so that what it edits next is not in the worktree.
            with programs.on_stall(self._store):
                commit = commits.starting_commit(Path(worktree.state.root), None)
            worktree.state = worktree.state.replace(base=commit, start=commit)
        self._store()
        if failure := self.set_up(keeper):
            raise SetupFailed(f"{failure}\nClaude was not started. Mend `setup` and try again.")
        carried = copying.carry_over(worktree.folder, worktree.state.earlier, self._archive)
        worktree.mark_ready(was_edited=bool(carried))
        if worktree.track.lines or carried:
            unchanged = (Edit(path, now, now) for path, _, now in self._tracked_now([]))
            self._write_tracked(overlaid(unchanged, carried))
        self._store()

    def set_up(self, keeper: AnyKeeper | None) -> OrchestratorError | None:
        """Make the files, which is all that a check needs. Returns how `setup` failed, if so."""
        spec, needs_setup = self._spec, self._worktree.open()
        Path(spec.cwd).mkdir(parents=True, exist_ok=True)
        if keeper:
            self._redirect(keeper)
        if not (keeper and needs_setup and spec.setup):
            return None
        sandbox = spec.sandbox and with_git(spec.sandbox, Path(spec.cwd))
        return run_step(keeper, "setup", spec.setup, spec.cwd, sandbox)

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        try:
            with self._worktree.checking():
                yield
        finally:
            self._store()

    def record(self) -> None:
        tip, uncovered = self._read_work()
        self._write_changes(tip, [*uncovered, *self._worktree.side_refs()])

    def finish(self, until: float | None = None) -> None:
        """Nobody else writes in a worktree, so `until` plays no part."""
        worktree, state = self._worktree, self._worktree.state
        is_damaged = state.ready is not None and not state.tip and not worktree.is_intact()
        with programs.patiently():
            try:
                shortfall = None if state.is_saved else self._save()
            except (OrchestratorError, OSError, programs.ProgramStopped) as error:
                raise self._set_aside(error) from error
            self.branch = None if worktree.state.tip == state.base else worktree.state.branch
            self._archive.forget(_TRACKED)
            # One that was never made ready may hold the locks of a git that was killed.
            if not self._spec.reuse_worktree or state.ready is None:
                worktree.remove()
        if shortfall:
            raise shortfall
        if is_damaged:
            raise GitError(
                f"The worktree {worktree.folder} lost its link to the repository while the job "
                "ran. Your checkout was not touched, and any changed files are on the result's "
                "branch.",
                code="WORKTREE_DAMAGED",
            )

    @property
    def state(self) -> WorktreeState:
        return self._worktree.state

    def save_turn(self, message: str) -> tuple[str | None, set[str]]:
        """Put the work since the last turn on the branch, and go on.

        Returns:
            The new commit there, if there is one, and the files of checks that it leaves out.
        """
        worktree, before = self._worktree, self._worktree.state
        worktree.state = before.replace(message=message)
        tip, uncovered = self._read_work()
        landed = self._land(tip) if tip != before.parent else None
        self._advance(saved=tip, message=before.message)
        self._write_changes(tip, [*uncovered, *worktree.side_refs()])
        committed = commits.differences(worktree.git, before.parent, tip)
        return landed, worktree.state.litter.keys() - committed.keys()

    def return_to(self, earlier: WorktreeState) -> None:
        """Build on the commit of an earlier turn again, once the files and the branch are back."""
        facts = ("saved", "branch", "under_base", "has_foreign")
        self._advance(**{name: getattr(earlier, name) for name in facts})
        self.record_saved(self._read_work()[1])

    def record_saved(self, uncovered: list[str]) -> None:
        """Write down the changes that are on the branch."""
        state = self._worktree.state
        self.branch = None if state.parent == state.base else state.branch
        self._write_changes(state.parent, uncovered)

    def check_intact(self) -> None:
        """Raise if its `.git` is damaged, since git would then use a repository above it."""
        if not self._worktree.is_intact():
            raise GitError(
                f"The worktree {self._worktree.folder} has lost its link to the repository. Your "
                "checkout was not touched. Stop the conversation, which saves its files to the "
                "branch, and resume it.",
                code="WORKTREE_DAMAGED",
            )

    def _redirect(self, keeper: AnyKeeper) -> None:
        """Have the job's commands import the worktree's code.

        The CLI does so only if Claude has a shell, lest an MCP server or a hook run Claude's edits.
        """
        state, private = self._worktree.state, keeper.private
        listed = self._worktree.git.fields("ls-tree", "-z", state.start)
        tops = [x.partition("\t")[2] for x in listed if not x.startswith(commits.SUBMODULE)]
        keeper.private = private.replace(
            env=imports.redirected(private.env, state, tops) if self._spec.shell else private.env,
            command_env=imports.redirected(private.command_env or {}, state, tops),
        )

    def _read_work(self) -> tuple[str, list[str]]:
        """A commit of the work so far, and the changed paths that neither it nor `track` holds."""
        worktree = self._worktree
        if worktree.state.ready is None or not worktree.folder.is_dir():
            return worktree.state.parent, []
        tip = worktree.commit()
        if self._archive.exists(_TRACKED):
            self._write_tracked(self._tracked_now(self._archive.read(_TRACKED).edits))
        return tip, worktree.uncovered_paths()

    def _save(self) -> OrchestratorError | None:
        """Returns what to raise if the branch has the work and `changes` lacks some of it."""
        worktree, archive, shortfall = self._worktree, self._archive, None
        if worktree.state.tip is None:
            tip, paths = self._read_work()
            self._advance(tip=tip, uncovered=paths)
        state, tip = worktree.state, str(worktree.state.tip)
        tip = self._land(tip)
        if refs := worktree.side_refs():
            worktree.keep_refs(refs, archive.folder / "uncovered.bundle")
        uncovered = [*state.uncovered, *refs]
        try:
            manifest = self._write_changes(tip, uncovered)
        except programs.ProgramStopped as stopped:
            manifest = self._write_changes(tip, uncovered, with_filtered=False)
            shortfall = stopped.explained(
                f"A git filter was stuck. The work is whole on the branch {self.branch}, but "
                "`changes` names the files that have a filter only as `uncovered`."
            )
        outside.keep_paths(worktree.folder, state.uncovered, archive.folder / "uncovered")
        if self._spec.reuse_worktree and (manifest.tracked or uncovered):
            worktree.forbid_reuse()
        self._advance(is_saved=True, sidelined={}, litter={})
        if not was_applied(archive):  # By a check. Its revert needs more than the changes do.
            archive.keep_only(manifest.edits)
        archive.share_with(archives_of(state.earlier))
        return shortfall

    def _land(self, tip: str) -> str:
        """Put the commit on the branch, and return the one that holds the work there."""
        worktree, state = self._worktree, self._worktree.state
        gitdir.send_large_files(worktree.gitdir)
        if tip == state.base:
            return tip
        if tip != state.parent:
            parents = commits.parents_of(worktree.git, tip)
            gitdir.send_back(worktree.gitdir, Path(state.root), tip, parents)
        landed, commit = branches.land(state.replace(start=state.parent), tip)
        worktree.state, self.branch = landed.replace(start=state.start), landed.branch
        return commit

    def _write_changes(
        self, tip: str, uncovered: list[str], *, with_filtered: bool = True
    ) -> Manifest:
        worktree, state, archive = self._worktree, self._worktree.state, self._archive
        manifest = Manifest(state.root, [], [], [])
        if tip != state.base:
            # A job that was never made ready still has the work of those before it.
            is_usable = state.ready and worktree.folder.is_dir()
            git = worktree.git if is_usable else Git(Path(state.root))
            manifest = commits.manifest_between(
                git, state, tip, archive, with_filtered=with_filtered
            )
        tracked = self._uncommitted_edits(manifest.edits)
        earlier = latest_archive(state.earlier)
        with contextlib.suppress(StoreError):
            uncovered = [*uncovered, *(earlier.read().uncovered if earlier else ())]
        manifest = manifest._replace(
            root=state.root,
            edits=overlaid(manifest.edits, tracked),
            uncovered=sorted({*uncovered, *manifest.uncovered}),
            branch=state.branch,
            earlier=state.earlier,
            has_foreign=state.has_foreign,
            tracked=[edit.path for edit in tracked],
        )
        archive.write(manifest)
        return manifest

    def _uncommitted_edits(self, committed: list[Edit]) -> list[Edit]:
        """Those of tracked files, and of files that left git and are still there."""
        archive, worktree = self._archive, self._worktree
        if archive.exists(_TRACKED):
            known = by_path(archive.read(_TRACKED).edits)
        else:
            known = by_path(copying.earlier_edits(worktree.state.earlier, archive))
        edits = []
        for path, before, after in committed:
            tracked = known.pop(path, None)
            if after is None:
                now = tracked.after if tracked else version_at(worktree.folder, path, archive)
                edits += [Edit(path, before, now)] if now and not now.is_folder else []
        return edits + [edit for edit in known.values() if edit.before != edit.after]

    def _tracked_now(self, known: list[Edit]) -> list[Edit]:
        worktree = self._worktree
        tops = worktree.outside_paths()
        return copying.tracked_edits(worktree.folder, worktree.track, tops, known, self._archive)

    def _write_tracked(self, edits: list[Edit]) -> None:
        self._archive.write(Manifest(self._worktree.state.root, edits, [], []), _TRACKED)

    def _set_aside(self, error: Exception) -> OrchestratorError:
        """Keep the files out of the way of the next job that is given this worktree."""
        if not self._worktree.folder.exists() or (self.branch and not self._folder.path.exists()):
            self._worktree.remove()
            return GitError(f"The work could not be recorded, since its folder is gone: {error}")
        # These are the only copy, so they are kept even if the job's folder has been deleted.
        self._folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._worktree.move_to(kept := self._folder.unsaved)
        self._folder.keep.touch()
        self._worktree.remove()
        if isinstance(error, programs.ProgramStopped):
            return error.explained(
                f"git or a filter was stuck, so the work is not committed. It is kept in {kept}."
            )
        return GitError(
            f"The work could not be committed: {error} Its files are kept in {kept}.",
            code=getattr(error, "code", None),
        )

    def _advance(self, **facts: object) -> None:
        self._worktree.state = self._worktree.state.replace(**facts)
        with contextlib.suppress(StoreError):  # The work goes onto its branch all the same.
            self._store()

    def _store(self) -> None:
        self._folder.write("worktree", self._worktree.state)
