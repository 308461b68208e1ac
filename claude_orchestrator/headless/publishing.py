"""`publish` for one result or conversation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from claude_orchestrator.checking import check_type
from claude_orchestrator.headless.options import RunConfig
from claude_orchestrator.headless.repairs import Repairer, env_for_repairs, repairable
from claude_orchestrator.headless.sources import Lineage, check_policy, key_of, options_of_job
from claude_orchestrator.headless.spec import RunState
from claude_orchestrator.jobs.job import Job
from claude_orchestrator.jobs.kinds import handle_without_keeper
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.publishing.job import start_publishing
from claude_orchestrator.publishing.options import PublishOptions, publish_config
from claude_orchestrator.publishing.record import known_key
from claude_orchestrator.publishing.spec import PublishSpec


def publish_job(
    job: JobFolder,
    config: RunConfig | None,
    start_run: Callable[..., Job],
    wait: bool,
    options: PublishOptions,
) -> Any:
    """`config` is the job's, if this process has it."""
    check_type("wait", wait, bool)
    chosen = publish_config(options)
    check_policy([options_of_job(job)], options.get("policy"))
    lineage, key = Lineage(job), key_of(job)
    source = lineage.source(known_key([key]) or key)
    # A batch is made of runs, so this module cannot import it.
    batches = handle_without_keeper("batch")
    if lineage.plan.branch.startswith("claude-batch"):
        batches._check_stands_alone(source.origins[0])
    repairables, budget = {}, None
    if chosen.repair:
        env, spent = env_for_repairs(options), job.read_state(RunState).cost_usd or 0
        repairables[source.key] = repairable(lineage, source, config, env, spent)
        budget = batches._budget_of_task(source.origins[0])
    repairer = Repairer(repairables, start_run, budget, options.get("policy"))
    return start_publishing(
        PublishSpec(config=chosen, sources=[source], is_batch=False, concurrency=1),
        f"Publish {source.title}",
        source.root,
        repairer.handlers,
        repairer.loop,
        progress=bool(options.get("progress")),
        wait=wait,
    )
