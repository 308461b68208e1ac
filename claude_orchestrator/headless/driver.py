"""A headless run, inside its keeper: prepare the workspace, take the turn, record the result."""

from __future__ import annotations

import contextlib
import os

from claude_orchestrator import errors
from claude_orchestrator.claude.options.schema import unwrapped
from claude_orchestrator.claude.start.placeholders import clear_up_after_bash
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.claude.start.trust import lend_trust, withdraw_trust
from claude_orchestrator.claude.stream.transcript import last_api_error
from claude_orchestrator.claude.stream.turn import Turn, api_failure, turn_failure
from claude_orchestrator.headless.process import CliProcess, RunKeeper
from claude_orchestrator.headless.spec import (
    ResultRecord,
    RunSpec,
    RunState,
    attempt_flags,
    check_limits_left,
    final_error,
    next_prompt,
)
from claude_orchestrator.jobs import tree
from claude_orchestrator.jobs.bash import OUTPUT_BYTES, announce_step, run_step
from claude_orchestrator.jobs.link import JobLink
from claude_orchestrator.jobs.scratch import delete_scratch
from claude_orchestrator.jobs.store import OUR_EVENT, JobFolder
from claude_orchestrator.text import Tail, one_line
from claude_orchestrator.workspace.opening import open_workspace, protection_of
from claude_orchestrator.workspace.workspace import LAST_WORK_SECONDS, Workspace

SPEC, STATE = RunSpec, RunState

# As often as the CLI itself goes on for a Stop hook.
_MOST_OBJECTIONS = 8


def drive(keeper: RunKeeper) -> None:
    spec, workspace = keeper.spec, open_workspace(keeper.folder, keeper.spec)
    runner = TurnRunner(keeper, workspace)
    if spec.sandbox:
        os.environ["PATH"] = spec.sandbox.safe_path(os.environ)
    of_work = of_saving = trusted = None
    try:
        workspace.prepare(keeper)
        # In place, the caller has completed the command line, so as to start the CLI early.
        if spec.worktree:
            from claude_orchestrator.claude.start.configuring import configured

            keeper.spec, env = configured(spec, keeper.private.env)
            keeper.private = keeper.private.replace(env=env)
        if trusted := spec.worktree if spec.load_settings else None:
            lend_trust(trusted, keeper.private.env, accept=False)
        keeper.update(status="running")
        runner.run()
    except Exception as raised:
        of_work = keeper.explain(raised)
    keeper.children.sweep()
    clear_up_after_bash(keeper.spec)
    delete_scratch(spec.scratch)
    if trusted:
        withdraw_trust(trusted.folder, keeper.private.env)
    try:
        runner.conclude()
    except Exception as raised:
        of_saving = keeper.explain(raised)
    if error := final_error(runner.turn, of_work, of_saving):
        raise error


def recover(folder: JobFolder) -> None:
    """Make the result that the keeper did not live to write."""
    spec, state = folder.read("spec", RunSpec), folder.read_state(RunState)
    clear_up_after_bash(spec)
    delete_scratch(spec.scratch)
    if folder.has("result"):
        return
    turn, workspace = Turn(resumed=spec.resumed), Workspace()
    for _, event in JobLink(folder, RunState).events(follow=False):
        turn.add(event)
    last_event = folder.events.stat().st_mtime
    try:
        workspace = open_workspace(folder, spec)
        until = last_event + LAST_WORK_SECONDS
        try:
            turn.restored.update(protection_of(folder.path, spec).recover(until))
        finally:
            workspace.finish(until)
    finally:
        record = _record(spec, turn, max(0, last_event - state.created_at))
        folder.write("result", record.replace(branch=workspace.branch))
        folder.update_state(cost_usd=turn.cost_usd)


class TurnRunner:
    """Takes one prompt to its result, in a workspace that is ready: ask, check, and ask again."""

    def __init__(self, keeper: RunKeeper, workspace: Workspace) -> None:
        self.turn = Turn(resumed=keeper.spec.resumed)
        self._keeper = keeper
        self._workspace = workspace
        self._protection = protection_of(keeper.folder.path, keeper.spec)
        self._argv = keeper.spec.argv
        self._cli: CliProcess | None = None

    @property
    def _spec(self) -> RunSpec:
        return self._keeper.spec

    def run(self) -> None:
        spec, prompt = self._spec, self._spec.prompt
        of_setup = tree.descendants() if spec.protect and spec.setup else []
        self._protection.begin()
        while True:
            self._attempt(prompt)
            clear_up_after_bash(spec, for_good=False)
            if spec.protect:
                # What Claude left running could change the files again behind the check.
                tree.end_descendants_but(of_setup)
            restored = self._note_restored(self._protection.restore())
            fault = self._output_fault() or self._failed_check()
            if fault is None:
                return
            prompt = next_prompt(spec, self.turn, fault, restored)

    def conclude(self) -> None:
        """Store the changes and the result. The result is stored even if the changes cannot be."""
        keeper = self._keeper
        keeper.remember(cost_usd=self.turn.cost_usd)
        try:
            try:
                self._note_restored(self._protection.end())
            finally:
                self._workspace.finish()
        finally:
            keeper.folder.reserve.unlink(missing_ok=True)
            keeper.folder.write("result", self._record())

    def _attempt(self, prompt: str) -> None:
        """Once it has an output, the CLI calls a Stop hook and ignores what that says."""
        cli = self._ask(prompt, goes_on=False)
        for _ in range(_MOST_OBJECTIONS):
            if self._spec.schema is None or cli.objection is None:
                return
            check_limits_left(self._spec, self.turn, cli.objection)
            cli = self._ask(f"Stop hook feedback:\n{cli.objection}", goes_on=True)
        if cli.objection is not None:
            raise errors.OutputInvalid(
                f"A Stop hook has denied {_MOST_OBJECTIONS + 1} outputs in a row: {cli.objection} "
                "Change the hook or the prompt."
            )

    def _ask(self, prompt: str, *, goes_on: bool) -> CliProcess:
        """Each prompt has a process of its own, so that no CLI is alive while `verify` runs."""
        keeper, spec, turn = self._keeper, self._spec, self.turn
        self._argv = spec.argv + attempt_flags(spec, turn)
        keeper.check()
        cli = self._cli = CliProcess(keeper, self._argv)
        try:
            with contextlib.closing(cli):
                images = () if turn.attempts else keeper.private.images
                cli.send(turn, prompt, images, goes_on=goes_on)
                if not spec.serves_cli:
                    cli.end_input()
                cli.await_answer(spec.idle_timeout)
                cli.await_exit(spec.idle_timeout)
        except errors.NotSignedIn:
            if said := last_api_error(config_folder(keeper.private.env), turn.session_id or ""):
                raise api_failure(f"The API says: {said[:2000]}.", None, 401) from None
            raise
        if failure := turn_failure(turn, cli.exit_code, cli.stderr.text()):
            raise failure
        return cli

    def _note_restored(self, paths: list[str]) -> list[str]:
        if paths:
            event = {"type": OUR_EVENT, "subtype": "restored", "paths": paths}
            self._keeper.emit(event)
            self.turn.add(event)
        return paths

    def _output_fault(self) -> errors.OutputInvalid | None:
        if self._spec.schema is None:
            return None
        if "structured_output" not in (self.turn.last_result or {}):
            return errors.OutputInvalid(
                "Claude ended its turn without giving the value that `output` asks for through "
                "the StructuredOutput tool."
            )
        # The CLI has checked the schema. Only the caller has the type's own validators.
        if self._spec.detach:
            return None
        fault = self._keeper.call_and_wait("output", self._record().output)
        return errors.OutputInvalid(fault) if fault else None

    def _failed_check(self) -> errors.OrchestratorError | None:
        """Run the checks in order, up to the first that fails."""
        keeper, spec = self._keeper, self._spec
        for index, check in enumerate(spec.checks):
            with self._workspace.checking():
                if check.command is None:
                    failure = self._call_check(index, str(check.function))
                else:
                    failure = run_step(keeper, "verify", check.command, spec.cwd, spec.sandbox)
                changed = self._note_restored(self._protection.restore(after_check=True))
            if changed and not failure:
                failure = errors.VerifyFailed(
                    f"The protected files {errors.name_some(changed)} changed while "
                    f"`{one_line(str(check.command or check.function), 200)}` ran, so its verdict "
                    "does not count. They were put back. Nothing that a check runs may write them."
                )
            if failure:
                return failure
        return None

    def _call_check(self, index: int, name: str) -> errors.OrchestratorError | None:
        self._workspace.record()
        call = {"index": index, "record": vars(self._record())}
        verdict: str | None = self._keeper.call_and_wait("verify", call)
        output = Tail(OUTPUT_BYTES)
        output.add((verdict or "").encode(errors="replace"))
        announce_step(self._keeper, "verify", name, verdict is None, output.text())
        if verdict is None:
            return None
        return errors.VerifyFailed(f"The check `{name}` failed:\n\n{output.text()}")

    def _record(self) -> ResultRecord:
        return _record(self._spec, self.turn, self._keeper.elapsed).replace(
            argv=self._argv,
            exit_code=self._cli.exit_code if self._cli else None,
            stderr=self._cli.stderr.text() if self._cli else "",
            branch=self._workspace.branch,
        )


def _record(spec: RunSpec, turn: Turn, duration: float) -> ResultRecord:
    return ResultRecord(
        text=turn.text,
        output=unwrapped((turn.last_result or {}).get("structured_output"), spec.schema or {}),
        cost_usd=turn.cost_usd,
        usage=turn.usage,
        num_turns=turn.num_turns,
        duration=duration,
        model=turn.model,
        attempts=turn.attempts,
        session_id=turn.session_id,
        cwd=spec.cwd,
        denials=turn.denials,
        rate_limit=turn.rate_limit,
        argv=spec.argv,
        exit_code=None,
        stderr="",
        branch=None,
        metadata=spec.metadata,
        restored=sorted(turn.restored),
        auth_source=spec.sign_in if turn.key_source == "none" else turn.key_source,
    )
