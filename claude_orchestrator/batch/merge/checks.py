"""Running a merge's checks, in its keeper. Each commit gets a fresh worktree, and its `setup`."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from claude_orchestrator.batch.merge.queue import Failure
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
    """Each verdict is stored as it falls, so that no check is run twice, even after a crash."""

    def __init__(self, keeper: MergeKeeper) -> None:
        spec = keeper.spec
        self.count = 0
        self.by_id = {check.id: check for check in spec.checks}
        self._keeper = keeper
        self._scratch = JobFolder(keeper.folder.path / "check")
        self._ready_for: tuple[str, int] | None = None
        self._protection = Unprotected()
        self._file = Path(spec.verdicts)
        self._verdicts: dict[str, Failure | None] = {
            f"{spec.was_at} {check} False": None for check in spec.passed
        }
        for line in self._file.read_bytes().split(b"\n") if self._file.exists() else ():
            with contextlib.suppress(KeyError, TypeError):  # A crash may have cut it short.
                said = parse_line(line)
                self._verdicts[said["of"]] = said["failure"] and from_json(Failure, said["failure"])

    def __call__(self, commit: str, check: str, task: str | None, *, again: bool) -> Failure | None:
        if (key := f"{commit} {check} {again}") not in self._verdicts:
            if again:
                self.clear_up()
            error = self._run(commit, self.by_id[check], task)
            failure = Failure(check=check, code=error.code, message=str(error)) if error else None
            with self._file.open("a") as file:
                file.write("\n" + json.dumps({"of": key, "failure": failure}, default=vars))
            self._verdicts[key] = failure
            self.count += 1
            where = "onto alone" if commit == self._keeper.spec.onto else commit[:12]
            how = f"{'failed' if failure else 'passed'}{' the second time' if again else ''}"
            name = one_line(self.by_id[check].name, 60)
            tell(self._keeper, f"Check {self.count} {how} on {where}: {name}")
        return self._verdicts[key]

    def forget(self) -> None:
        """Once the merge has come to an answer. A later one may find things mended."""
        self._file.unlink(missing_ok=True)

    def clear_up(self) -> None:
        self._keeper.children.sweep()
        self._ready_for = None
        clear_up_checks(self._keeper.folder, self._keeper.spec)

    def _run(self, commit: str, check: MergeCheck, task: str | None) -> OrchestratorError | None:
        keeper, setting = self._keeper, self._keeper.spec.settings[check.setting]
        try:
            with self._within(setting.timeout, check):
                if self._ready_for != (commit, check.setting):
                    self._prepare(commit, check.setting)
                if check.is_function:
                    call = {"check": check.id, "task": task, "cwd": setting.cwd}
                    call["changes"] = None if task else self._changes(commit, setting)
                    failure = call_step(keeper, check.name, call)
                else:
                    sandbox = setting.sandbox and with_git(setting.sandbox, Path(setting.cwd))
                    failure = run_step(keeper, "verify", check.name, setting.cwd, sandbox)
        except (SetupFailed, _Overdue) as error:
            self.clear_up()
            return error
        if (changed := self._protection.restore(after_check=True)) and not failure:
            return changed_protected(check.name, changed)
        return failure

    def _prepare(self, commit: str, number: int) -> None:
        self.clear_up()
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
        self._ready_for = (commit, number)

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
