"""Running a merge's checks, in its keeper. Each commit gets a fresh worktree, and its `setup`."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from claude_orchestrator.batch.merge.queue import Checks, Failure
from claude_orchestrator.batch.merge.spec import MergeCheck, MergeSpec, Setting
from claude_orchestrator.errors import DeadlineExceeded, OrchestratorError, SetupFailed
from claude_orchestrator.jobs import programs
from claude_orchestrator.jobs.bash import call_step, changed_protected, run_step
from claude_orchestrator.jobs.deadline import Deadline
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.state import Private, State
from claude_orchestrator.jobs.store import OUR_EVENT, JobFolder
from claude_orchestrator.records import from_json
from claude_orchestrator.text import one_line, parse_line
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.home import remove_worktree
from claude_orchestrator.workspace.isolated import Isolated
from claude_orchestrator.workspace.opening import protection_of
from claude_orchestrator.workspace.sandboxing import with_git
from claude_orchestrator.workspace.versions import Archive
from claude_orchestrator.workspace.workspace import Unprotected

MergeKeeper = Keeper[MergeSpec, State]


class _Overdue(DeadlineExceeded):
    """One check has taken too long. The merge goes on."""


class Checker:
    """The verdict on a commit is stored as it falls, and so outlasts a crash."""

    def __init__(self, keeper: MergeKeeper) -> None:
        spec = keeper.spec
        self.count = 0
        self.by_id = {check.id: check for check in spec.checks}
        self._keeper = keeper
        self._scratch = JobFolder(keeper.folder.path / "check")
        self._protection = Unprotected()
        self._file = Path(spec.verdicts)
        self._verdicts: dict[str, Failure | None] = {}
        for line in self._file.read_bytes().split(b"\n") if self._file.exists() else ():
            with contextlib.suppress(KeyError, TypeError):  # A crash may have cut it short.
                said = parse_line(line)
                self._verdicts[said["of"]] = said["failure"] and from_json(Failure, said["failure"])

    def __call__(self, commit: str, checks: Checks, *, again: bool) -> Failure | None:
        spec = self._keeper.spec
        if not checks or (commit == spec.was_at and checks.keys() <= {*spec.passed}):
            return None
        asked = json.dumps([commit, list(checks), again])
        if (key := hashlib.sha256(asked.encode()).hexdigest()) not in self._verdicts:
            self._verdicts[key] = failure = self._first_failure(commit, checks, again)
            with self._file.open("a") as file:
                file.write("\n" + json.dumps({"of": key, "failure": failure}, default=vars))
        return self._verdicts[key]

    def forget(self) -> None:
        """Once the merge has come to an answer. A later one may find things mended."""
        self._file.unlink(missing_ok=True)

    def clear_up(self) -> None:
        self._keeper.children.sweep()
        clear_up_checks(self._keeper.folder, self._keeper.spec)

    def _first_failure(self, commit: str, checks: Checks, again: bool) -> Failure | None:
        where = "onto alone" if commit == self._keeper.spec.onto else commit[:12]
        last_setting = None
        for check in sorted(map(self.by_id.__getitem__, checks), key=lambda check: check.setting):
            afresh, last_setting = check.setting != last_setting, check.setting
            if afresh:
                self.clear_up()
            with self._keeper.steps.checking(check.name) as step:
                error = self._run(commit, check, checks[check.id], afresh=afresh)
                if error:
                    # What stops the merge may have killed the check first.
                    self._keeper.check()
                step.end(error, {"vcs.ref.head.revision": commit})
            self.count += 1
            how = f"{'failed' if error else 'passed'}{' the second time' if again else ''}"
            tell(self._keeper, f"Check {self.count} {how} on {where}: {one_line(check.name, 60)}")
            if error:
                return Failure(check=check.id, code=error.code, message=str(error))
        return None

    def _run(
        self, commit: str, check: MergeCheck, tasks: Sequence[str], *, afresh: bool
    ) -> OrchestratorError | None:
        keeper, setting = self._keeper, self._keeper.spec.settings[check.setting]
        try:
            with self._within(setting.timeout, check):
                if afresh:
                    self._prepare(commit, check.setting)
                if check.is_function:
                    changes = None if tasks else self._changes(commit, setting)
                    call = {
                        "check": check.id,
                        "tasks": tasks,
                        "cwd": setting.cwd,
                        "changes": changes,
                    }
                    failure = call_step(keeper, check.name, call)
                else:
                    sandbox = setting.sandbox and with_git(setting.sandbox, Path(setting.cwd))
                    failure = run_step(keeper, "verify", check.name, setting.cwd, sandbox)
        except (SetupFailed, _Overdue) as error:
            return error
        if (changed := self._protection.restore(after_check=True)) and not failure:
            return changed_protected(check.name, changed)
        return failure

    def _prepare(self, commit: str, number: int) -> None:
        keeper, setting = self._keeper, self._keeper.spec.settings[number]
        assert setting.worktree is not None
        env = keeper.call_and_wait("environment", number)
        keeper.private = Private(env={}, command_env=env)
        if setting.sandbox:
            os.environ["PATH"] = setting.sandbox.safe_path(os.environ)
        self._scratch.path.mkdir()
        plan = setting.worktree.replace(base=commit, start=commit)
        if failure := Isolated(self._scratch, setting.replace(worktree=plan)).set_up(keeper):
            raise SetupFailed(f"The setup {failure}")
        self._protection = protection_of(self._scratch.path, setting)
        self._protection.begin()

    def _changes(self, commit: str, setting: Setting) -> str:
        """The folder of an archive with all that the commit adds to `onto`."""
        assert setting.worktree is not None
        spec, archive = self._keeper.spec, Archive(self._scratch.path / "merged")
        plan = setting.worktree.replace(base=spec.onto)
        archive.write(commits.manifest_between(Git(Path(spec.root)), plan, commit, archive))
        return str(archive.folder)

    @contextlib.contextmanager
    def _within(self, timeout: float | None, check: MergeCheck) -> Iterator[None]:
        deadline = Deadline(timeout)

        def check_time() -> None:
            if deadline.passed:
                raise _Overdue(
                    f"`{one_line(check.name, 200)}` had not ended at the timeout of {timeout:g} s."
                )

        with self._keeper.meanwhile(check_time):
            yield


def tell(keeper: MergeKeeper, line: str) -> None:
    keeper.emit({"type": OUR_EVENT, "subtype": "merge", "line": line})


def clear_up_checks(job: JobFolder, spec: MergeSpec) -> None:
    with programs.patiently():
        for home in {setting.worktree.home for setting in spec.settings if setting.worktree}:
            if os.path.lexists(home):
                remove_worktree(Path(home), Path(spec.root))
    shutil.rmtree(job.path / "check", ignore_errors=True)
