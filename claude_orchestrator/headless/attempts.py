"""Taking one prompt to its result, for a run or for one turn of a conversation."""

from __future__ import annotations

import contextlib
import math

from claude_orchestrator import errors
from claude_orchestrator.claude.holding import AnswerCall, HeldCalls
from claude_orchestrator.claude.options.schema import unwrapped
from claude_orchestrator.claude.start.placeholders import clear_up_after_bash
from claude_orchestrator.claude.start.settings import config_folder
from claude_orchestrator.claude.stream.transcript import last_api_error
from claude_orchestrator.claude.stream.turn import (
    Turn,
    api_failure,
    compaction_failure,
    turn_failure,
)
from claude_orchestrator.headless.process import CliProcess, Listener, RunKeeper
from claude_orchestrator.headless.processes import Processes
from claude_orchestrator.headless.spec import (
    ResultRecord,
    RunSpec,
    Steer,
    check_limits_left,
    final_error,
    next_prompt,
)
from claude_orchestrator.jobs.bash import call_step, changed_protected, run_step
from claude_orchestrator.jobs.store import OUR_EVENT
from claude_orchestrator.tracing.facts import OURS
from claude_orchestrator.workspace.opening import protection_of
from claude_orchestrator.workspace.workspace import Unprotected, Workspace

# As often as the CLI itself goes on for a Stop hook.
_MOST_OBJECTIONS = 8


class TurnRunner:
    """It asks, checks, and asks again. It takes orders from the start, before `run`."""

    def __init__(self, keeper: RunKeeper, workspace: Workspace, processes: Processes) -> None:
        self.turn = Turn(resumed=keeper.spec.resumed)
        self.workspace = workspace
        self._keeper = keeper
        self._processes = processes
        self._protection = Unprotected()
        self._held = HeldCalls(keeper)
        self._cli: CliProcess | None = None
        self._unsent: dict[str, str] = {}
        self._has_steered = False

    @property
    def _spec(self) -> RunSpec:
        return self._keeper.spec

    def take_orders(self) -> None:
        for order in self._keeper.take_orders():
            if isinstance(order, AnswerCall):
                self._held.answer(order)
            elif isinstance(order, Steer):
                self._steer(order)
        if self._unsent and self._cli and self._cli.is_working:
            self._send_steering(self._cli)

    def run(self) -> None:
        """The workspace must be ready."""
        spec = self._spec
        self._protection = protection_of(self._keeper.folder.path, spec)
        if spec.only_if:
            with self.workspace.checking():
                if reason := run_step(
                    self._keeper, "only_if", spec.only_if, spec.cwd, spec.sandbox
                ):
                    raise reason
        self._protection.begin()
        prompt: str | None = spec.prompt
        while True:
            number = self.turn.attempts + (prompt is not None)
            with self._keeper.steps.taking("attempt", attributes={f"{OURS}attempt": number}):
                self._attempt(prompt)
            if spec.protect:
                # What Claude left running could change the files again behind the check.
                self._processes.end_leftovers()
            clear_up_after_bash(spec, for_good=False)
            restored = self._note_restored(self._protection.restore())
            fault = None if self._unsent else self._output_fault() or self._failed_check()
            if self._unsent:
                check_limits_left(spec, self.turn, "")
                prompt = None
            elif fault:
                prompt = next_prompt(spec, self.turn, fault, restored)
            else:
                return

    def conclude(self, of_work: errors.OrchestratorError | None) -> errors.OrchestratorError | None:
        """Store the changes and the result, the latter in any case. Returns why the run failed."""
        keeper, of_saving = self._keeper, None
        keeper.remember(cost_usd=self.turn.cost_usd)
        try:
            try:
                try:
                    self._note_restored(self._protection.end())
                finally:
                    self.workspace.finish()
            finally:
                keeper.folder.reserve.unlink(missing_ok=True)
                keeper.folder.write("result", self._record())
        except Exception as raised:
            of_saving = keeper.explain(raised)
        return final_error(self.turn, of_work, of_saving)

    def _steer(self, order: Steer) -> None:
        """A CLI that works is told at once. Otherwise the message is sent next."""
        keeper, is_working = self._keeper, bool(self._cli and self._cli.is_working)
        try:
            if reason := keeper.stop_reason():
                raise reason
            if self._spec.compacts:
                raise errors.InvalidInput("It is a compaction.")
            if self.turn.last_result and not is_working:
                check_limits_left(self._spec, self.turn, "")
        except errors.OrchestratorError as reason:
            said = f"{keeper.folder.job_id} cannot take the message, which was not sent. {reason}"
            keeper.answer(order, error=errors.NotRunning(said.rstrip()))
            return
        self._unsent[name := _new_uuid()] = order.text
        event = {"type": OUR_EVENT, "subtype": "steer", "id": name, "text": order.text}
        keeper.emit(event)
        self.turn.add(event)
        keeper.answer(order)

    def _send_steering(self, cli: CliProcess) -> None:
        # A message that does not join a tool's result would start the CLI's count of turns afresh.
        if self._spec.max_turns and cli.is_working and not self.turn.running_calls:
            return
        self._has_steered |= bool(self._unsent)
        for name, text in self._unsent.items():
            cli.send(text, steering_id=name)
        self._unsent.clear()

    def _attempt(self, prompt: str | None) -> None:
        """With no prompt, the attempt before goes on with the messages from `steer`."""
        cli = self._ask(prompt, goes_on=prompt is None)
        # Once it has an output, the CLI calls a Stop hook and ignores what that says.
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

    def _ask(self, prompt: str | None, *, goes_on: bool) -> CliProcess:
        """A process that has failed or was cut short is ended, with all that it had queued."""
        keeper, turn, processes = self._keeper, self.turn, self._processes
        keeper.check()
        cli = self._cli = processes.ready_for(keeper, turn)
        try:
            with contextlib.ExitStack() as ending:
                ending.callback(cli.release)
                ending.callback(processes.end)
                self._exchange(cli, prompt, goes_on=goes_on)
                if processes.stays_warm and cli.takes_input and not self._failure_of(cli):
                    ending.pop_all()
                    cli.release()
        except errors.NotSignedIn:
            if said := last_api_error(config_folder(keeper.private.env), turn.session_id or ""):
                raise api_failure(f"The API says: {said[:2000]}.", None, 401) from None
            raise
        if failure := self._failure_of(cli):
            raise failure
        if turn.num_turns:
            processes.answered_in = turn.session_id
        return cli

    def _exchange(self, cli: CliProcess, prompt: str | None, *, goes_on: bool) -> None:
        keeper, spec, is_first = self._keeper, self._spec, not self.turn.attempts
        cli.begin(Listener(keeper, self.turn, self._held), prompt or "", goes_on=goes_on)
        self._processes.adjust(cli, keeper, self.turn)
        if prompt is not None and is_first:
            command = "compact" if spec.compacts else spec.skill
            cli.send(prompt, keeper.private.images, command=command)
        elif prompt is not None:
            cli.send(prompt, answers_objection=goes_on)
        self._send_steering(cli)
        cli.await_answer(spec.idle_timeout)
        if not self._processes.stays_warm:
            cli.await_exit(spec.idle_timeout)

    def _failure_of(self, cli: CliProcess) -> errors.OrchestratorError | None:
        limit = self._spec.max_turns
        judge = compaction_failure if self._spec.compacts else turn_failure
        failure = cli.failure or judge(self.turn, cli.exit_code, cli.stderr.text())
        if not failure and self.turn.unanswered.keys() - self._unsent.keys():
            return errors.CliFailed("The CLI ended before it had answered all that it was sent.")
        if not failure and self._has_steered and self.turn.num_turns > (limit or math.inf):
            return errors.TurnLimit("A late message took the run past `max_turns`. Raise that.")
        return failure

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
        fault = self._keeper.call_and_wait("output", self._for_caller())
        return errors.OutputInvalid(fault) if fault else None

    def _failed_check(self) -> errors.OrchestratorError | None:
        """Run the checks in order, up to the first that fails."""
        keeper, spec = self._keeper, self._spec
        for index, check in enumerate(spec.checks):
            name = str(check.command or check.function)
            with self.workspace.checking(), keeper.steps.checking(name) as step:
                if check.command is None:
                    failure = self._call_check(index, name)
                else:
                    failure = run_step(keeper, "verify", check.command, spec.cwd, spec.sandbox)
                changed = self._note_restored(self._protection.restore(after_check=True))
                if changed and not failure:
                    failure = changed_protected(name, changed)
                step.end(failure)
            if failure:
                return failure
        return None

    def _call_check(self, index: int, name: str) -> errors.OrchestratorError | None:
        self.workspace.record()
        call = {"index": index, **self._for_caller()}
        return call_step(self._keeper, name, call)

    def _for_caller(self) -> dict[str, object]:
        job_id, is_typed = self._keeper.folder.job_id, not self._spec.detach
        return {"job_id": job_id, "is_typed": is_typed, "record": vars(self._record())}

    def _record(self) -> ResultRecord:
        return result_record(self._spec, self.turn, self._keeper.elapsed).replace(
            argv=self._cli.argv if self._cli else self._spec.argv,
            exit_code=self._cli.exit_code if self._cli else None,
            stderr=self._cli.stderr.text() if self._cli else "",
            branch=self.workspace.branch,
        )


def result_record(spec: RunSpec, turn: Turn, duration: float) -> ResultRecord:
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


def _new_uuid() -> str:
    import uuid

    return str(uuid.uuid4())
