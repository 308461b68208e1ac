"""One scenario with one fault, both chosen by a seed: `python -m tests.stress.faults SEED`."""

import contextlib
import random
import sys
import time
from typing import NamedTuple

import psutil

import claude_orchestrator as co
from tests.stress import batches, publishing, single_jobs
from tests.stress import findings as found
from tests.stress.processes import PATIENCE, Caller, comes_true, processes_of_store
from tests.stress.scenario import is_ours, stored_jobs
from tests.stress.user import User
from tests.support import argv_of

KINDS = (
    *(single_jobs.Conversation, batches.DetachedBatch, batches.Merge, publishing.PublishWithRepair),
    *(single_jobs.Run, single_jobs.RunInWorktree, single_jobs.SteeredRun, single_jobs.Session),
    *(single_jobs.Shell, single_jobs.Cloud, batches.Batch),
    *(publishing.Publish, publishing.PublishBatch),
    # A turn costs much less than other jobs do, so more of them keep a large run short.
    *(single_jobs.Conversation, single_jobs.Conversation),
)
_API_ERRORS = ("API_ERROR", "RATE_LIMITED", "BILLING_ERROR")
_CALLS = (("POST", "pulls$"), ("PUT", "merge$"), ("GET", "pulls"), ("GET", "check-runs"))


class Played(NamedTuple):
    kind: str
    fault: str
    has_hit: bool
    has_met_budget: bool
    user_actions: int
    jobs: list
    findings: list


def play(seed):
    """Yields one `Played`, before the clearing up, which a stuck job would keep from ending."""
    chance, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    fault = chance.choice(["none", *kind.faults])
    has_budget, delay = chance.random() < 0.3, chance.uniform(0, kind.seconds)
    with kind.prepared(chance, fault, has_budget) as scenario, scenario.services():
        if fault == "github":
            _arrange_github_error(scenario)
        user, earlier = User(scenario.repo, random.Random(chance.random())), len(stored_jobs())
        caller = Caller(scenario.call)
        with user.working():
            comes_true(lambda: len(stored_jobs()) > earlier or not caller.is_calling, PATIENCE)
            has_hit = fault not in ("none", "api", "github") and _disturb(scenario, caller, delay)
            findings = caller.wait()
        findings += scenario.findings(caller.error)
        user.look()
        findings += [(found.LOST, loss) for loss in user.losses]
        jobs = co.list_jobs()
        codes = {job.error_code for job in jobs}
        if fault == "api":
            has_hit = not codes.isdisjoint(_API_ERRORS)
        elif fault == "github":
            has_hit = any(status in (429, 502) for _, _, status in scenario.github.requests)
        yield Played(
            kind=kind.name,
            fault=fault,
            has_hit=has_hit,
            has_met_budget="BUDGET_EXCEEDED" in codes,
            user_actions=user.actions,
            jobs=[job.kind for job in jobs],
            findings=[(counter, f"{kind.name}, {fault}: {detail}") for counter, detail in findings],
        )


def _arrange_github_error(scenario):
    chance, github = scenario.chance, scenario.github
    if chance.random() < 0.2:
        github.rate_limit(after=chance.randrange(4), status=429)
    else:
        calls = _CALLS if scenario.merge else _CALLS[::2]
        github.fail(*chance.choice(calls), times=chance.choice([1, 4]), done=chance.random() < 0.5)


def _disturb(scenario, caller, delay):
    """Bring the fault at the first chance after the delay. Returns whether it met a live job."""
    moment = time.monotonic() + delay
    while caller.is_calling and time.monotonic() < moment + PATIENCE:
        time.sleep(0.02)
        live = [job for job, state in stored_jobs().items() if not state["ended_at"]]
        if live and time.monotonic() >= moment:
            with contextlib.suppress(psutil.NoSuchProcess):
                if _strike(scenario, caller, live):
                    return True
    return False


def _strike(scenario, caller, live):
    fault, pick = scenario.fault, scenario.chance.choice
    if fault == "caller":
        caller.kill()
        return True
    if fault == "cancel":
        running = [batch for batch in co.Batch.list() if batch.running]
        job = pick([*map(co.Job.attach, live), *running])
        job.cancel()
        return job.status in ("cancelled", "stopped")
    ours = list(filter(is_ours, processes_of_store()))
    keepers = [process for process in ours if set(argv_of(process)) & set(live)]
    detached = [process for process in ours if "batch.detached" in str(argv_of(process))]
    if fault == "child":
        victims = [child for keeper in keepers for child in keeper.children()]
    else:
        victims = {"detached process": detached, "disk": keepers + detached}.get(fault, keepers)
    if not victims:
        return False
    victim = pick(victims)
    if fault == "disk":
        victim.rlimit(psutil.RLIMIT_FSIZE, (0, 0))
        return True
    if fault == "caller and keeper":
        # Neither may live to see the other die.
        victim.suspend()
        caller.kill()
    victim.kill()
    return True


if __name__ == "__main__":
    for played in play(int(sys.argv[1])):
        print(*played[:-1], *(f"\n{counter}: {detail}" for counter, detail in played.findings))
