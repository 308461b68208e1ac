"""A headless run, inside its keeper: prepare the folder, make the attempts, record the result."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from claude_orchestrator import errors
from claude_orchestrator.claude.failures import api_failure, turn_failure
from claude_orchestrator.claude.locate import spawn_failed
from claude_orchestrator.claude.schema import unwrapped
from claude_orchestrator.claude.settings import config_folder
from claude_orchestrator.claude.transcript import last_api_error
from claude_orchestrator.claude.turn import Tally
from claude_orchestrator.git.tracking import LAST_WORK_SECONDS, InPlace, InWorktree, archive_of
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.keeper import Keeper
from claude_orchestrator.jobs.scratch import delete_scratch
from claude_orchestrator.jobs.spawn import spawn
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.local import checks
from claude_orchestrator.local.attempt import Attempt, attempt_flags


def drive(keeper: Keeper) -> None:
    run = _Run(keeper)
    failure = None
    try:
        run.work()
    except Exception as raised:
        failure = keeper.explain(raised)
    keeper.children.sweep()
    delete_scratch(keeper.spec["scratch"])
    try:
        run.conclude()
    except Exception as raised:
        failure = _both(failure, keeper.explain(raised))
    if isinstance(failure, errors.DeadlineExceeded | errors.Cancelled) and run.tally.session_id:
        advice = f"To go on, use follow_up() or resume={run.tally.session_id!r}."
        failure.args = (f"{failure} {advice}",)
    if failure:
        raise failure


def recover(folder: JobFolder) -> None:
    """Make the result that the keeper did not live to write."""
    spec, state = folder.read("spec"), folder.read_state()
    delete_scratch(spec["scratch"])
    if folder.has("result"):
        return
    tally = Tally(resumed=spec["resumed"])
    for _, event in Job(folder).events(follow=False):
        tally.add(event)
    last_event = folder.events.stat().st_mtime
    record = _record(spec, tally, max(0, last_event - state["created_at"]), spec["argv"], None)
    try:
        record["branch"] = _tracker(folder, spec).finish(last_event + LAST_WORK_SECONDS)
    finally:
        folder.write("result", record)
        folder.write("state", {**state, "cost_usd": tally.cost_usd})


class _Run:
    def __init__(self, keeper: Keeper) -> None:
        self.tally = Tally(resumed=keeper.spec["resumed"])
        self._keeper = keeper
        self._spec = keeper.spec
        self._base_argv: list[str] = keeper.spec["argv"]
        self._argv = self._base_argv
        self._attempt: Attempt | None = None
        self._tracker: InPlace | InWorktree | None = None

    def work(self) -> None:
        self._prepare()
        self._keeper.update(status="running")
        prompt, images = self._spec["prompt"], self._keeper.private["images"]
        while True:
            self._ask(prompt, images)
            fault = self._output_fault() or self._failed_check()
            if fault is None:
                return
            self._require_another_attempt(fault)
            prompt, images = f"{fault}\n\nResolve this, so that it succeeds.", []

    def conclude(self) -> None:
        """Store the changes and the result. The result is stored even if the changes cannot be."""
        record, tracker = self._record(), self._tracker
        self._keeper.state["cost_usd"] = self.tally.cost_usd
        damage = tracker.damage() if isinstance(tracker, InWorktree) else None
        try:
            record["branch"] = tracker and tracker.finish()
        finally:
            self._keeper.folder.reserve.unlink(missing_ok=True)
            self._keeper.folder.write("result", {**record, "duration": self._keeper.elapsed})
        if damage:
            raise damage

    def _prepare(self) -> None:
        spec = self._spec
        tracker = self._tracker = _tracker(self._keeper.folder, spec)
        if isinstance(tracker, InPlace):
            with self._keeper.watchful():
                tracker.begin()
            return
        from claude_orchestrator.claude.instructions import system_prompt_flags

        tracker.prepare(self._keeper)
        project = Path(spec["cwd"]) if spec["project_instructions"] else None
        flags = system_prompt_flags(Path(spec["scratch"], "system.md"), spec["appended"], project)
        self._base_argv = self._base_argv + flags

    def _ask(self, prompt: str, images: list[dict[str, Any]]) -> None:
        keeper, tally = self._keeper, self.tally
        resuming = [f"--resume={tally.session_id}"]
        conversation = resuming if tally.attempts else self._spec["conversation"]
        flags = attempt_flags(self._spec, conversation, tally.cost_usd or 0, tally.num_turns)
        self._argv = self._base_argv + flags
        try:
            child = keeper.first_child() or spawn(
                self._argv, self._spec["cwd"], keeper.private["env"]
            )
        except OSError as error:
            raise spawn_failed(error) from error
        self._attempt = Attempt(keeper, tally, child)
        try:
            self._attempt.run(prompt, images)
        except errors.NotSignedIn as cut_short:
            said = last_api_error(config_folder(keeper.private["env"]), tally.session_id or "")
            raise (
                api_failure(f"The API says: {said[:2000]}.", None, 401) if said else cut_short
            ) from None
        if failure := turn_failure(tally, child.exit_code, self._attempt.stderr.text()):
            raise failure

    def _output_fault(self) -> errors.OutputInvalid | None:
        if self._spec["schema"] is None:
            return None
        if "structured_output" not in (self.tally.last_result or {}):
            return errors.OutputInvalid(
                "Claude ended its turn without giving the value that `output` asks for through "
                "the StructuredOutput tool."
            )
        # The CLI has checked the schema. Only the caller has the type's own validators.
        fault = not self._spec["detach"] and self._keeper.call_and_wait(
            "output", self._record()["output"]
        )
        return errors.OutputInvalid(fault) if fault else None

    def _failed_check(self) -> errors.VerifyFailed | None:
        assert self._tracker is not None
        failure = checks.first_failure(self._keeper, self._tracker, self._record)
        return errors.VerifyFailed(failure) if failure else None

    def _require_another_attempt(self, fault: errors.OrchestratorError) -> None:
        spec, tally = self._spec, self.tally
        if tally.attempts >= spec["attempts"]:
            raise type(fault)(
                f"{str(fault).rstrip()}\n\nThat was attempt {tally.attempts} of "
                f"{spec['attempts']}. Raise `attempts`, or go on with follow_up()."
            )
        if spec["max_turns"] and tally.num_turns >= spec["max_turns"]:
            raise errors.TurnLimit(
                f"No turns are left for another attempt; raise `max_turns`. {fault}"
            )
        if spec["max_cost_usd"] and (
            tally.cost_usd is None or tally.cost_usd >= spec["max_cost_usd"]
        ):
            raise errors.BudgetExceeded(
                f"No budget is left for another attempt; raise `max_cost_usd`. {fault}"
            )

    def _record(self) -> dict[str, Any]:
        return _record(self._spec, self.tally, self._keeper.elapsed, self._argv, self._attempt)


def _tracker(folder: JobFolder, spec: dict[str, Any]) -> InPlace | InWorktree:
    if spec["worktree"]:
        return InWorktree(folder, spec["worktree"], reused=spec["reuse_worktree"])
    return InPlace(archive_of(folder), Path(spec["cwd"]))


def _record(
    spec: dict[str, Any], tally: Tally, duration: float, argv: list[str], attempt: Attempt | None
) -> dict[str, Any]:
    value = (tally.last_result or {}).get("structured_output")
    return {
        **tally.summary(),
        "output": unwrapped(value, spec["schema"] or {}),
        "duration": duration,
        "cwd": spec["cwd"],
        "argv": argv,
        "exit_code": attempt.child.exit_code if attempt else None,
        "stderr": attempt.stderr.text() if attempt else "",
        "branch": None,
        "metadata": spec["metadata"],
    }


def _both(
    first: errors.OrchestratorError | None, second: errors.OrchestratorError
) -> errors.OrchestratorError:
    """Trouble in storing the work matters more than why the work ended, but both are told."""
    if first and first.code != second.code:
        second.args = (f"{second} Before that: {first}",)
    return second
