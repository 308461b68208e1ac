"""Ordinary usage, for mypy and pyright. Each `type: ignore` marks a mistake that they must flag."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_type

from claude_orchestrator import (
    Allow,
    Batch,
    Conversation,
    Deny,
    Job,
    LocalRun,
    OrchestratorError,
    Policy,
    PullRequest,
    RunResult,
    Session,
    ShellRunner,
    Task,
    TextDelta,
    ToolCall,
    arun,
    as_completed,
    run,
    run_many,
)


@dataclass
class Finding:
    file: str


def approve(call: ToolCall) -> Allow | Deny:
    return Allow() if call.name == "Edit" else Deny("Edits only")


def is_short(result: RunResult) -> bool:
    return len(result.text) < 100


result = run("Review", cwd=Path("repo"), output=Finding, policy=Policy(roots=["repo"]))
assert_type(result.output, Finding)
assert_type(result.cost_usd, float | None)
assert_type(result.follow_up("More", output=list[Finding]).output, list[Finding])
assert_type(run("Review", output={"type": "object"}).output, Any)
assert_type(LocalRun.attach("job", output=Finding).wait().output, Finding)

job = LocalRun.start("Fix", approve=approve, verify=["pytest", is_short], attempts=2)
for event in job.events():
    if isinstance(event, TextDelta):
        assert_type(event.text, str)
try:
    job.wait(timeout=1)
except OrchestratorError as error:
    assert_type(error.code, str)

batch = run_many(["One", Task("Two", name="two", model="haiku")], name="n", concurrency=2)
assert_type(batch, Batch)
assert_type(batch.apply().conflicts, list[str])
assert_type(batch.merge("all", verify="pytest", redo=True).broken, list[str])
assert_type(batch.merge("all", wait=False).wait().branch, str)

with Session.start(cwd="repo", role="reviewer", trust=True) as session:
    assert_type(session.ask("Review").text, str)
assert_type(ShellRunner(allowed=["ls"], cwd="repo").run("ls").stdout, str)


for ended in as_completed([LocalRun.start("Review", output=Finding)], timeout=60):
    assert_type(ended.wait().output, Finding)
assert_type(Job.attach("job").ended, bool)
assert_type(Session.attach("job"), Session)


async def in_a_coroutine() -> None:
    assert_type((await arun("Review", output=Finding)).output, Finding)
    async with Conversation.start(cwd="repo", approve="wait", max_total_cost_usd=1) as chat:
        turn = chat.submit("Review", output=Finding, model="opus")
        async for event in turn.events():
            assert_type(event.seq, int)
        assert_type((await turn).output, Finding)
        chat.ask("Review", cwd="elsewhere")  # type: ignore


assert_type(result.publish(repair=2, merge=True), PullRequest)
assert_type(result.publish(wait=False).wait(), PullRequest)
assert_type(run_many(["One"], repo="acme/api").publish(labels=["x"]), list[PullRequest])

result.publish(repiar=2)  # type: ignore
run("Fix", timout=5)  # type: ignore
run("Fix", permission_mode="bypassPermissions")  # type: ignore
run_many(["One"], concurency=2)  # type: ignore
print(result.output.line)  # type: ignore
