"""Holding work that has already started to the policy of whoever now directs it.

To steer a run, or to have its checks or repairs run again, is to use all that its options allow.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from claude_orchestrator.headless.options import run_config, stored_values
from claude_orchestrator.headless.spec import RunSpec
from claude_orchestrator.jobs.store import JobFolder
from claude_orchestrator.policy import Policy
from claude_orchestrator.workspace.git import workspace_root


def check_run(policy: Policy, job: JobFolder) -> None:
    """Raise PolicyRefused unless the policy would have let this run start as it did."""
    spec = job.read("spec", RunSpec)
    given = stored_values(job.path / "spec.json", spec.options)
    check_place(policy, given)
    # What the store lacks cannot be judged, so it counts as a command.
    for name in (*spec.options.withheld, *(["env"] if spec.options.variables else [])):
        policy.check_shell(f"The run's `{name}`")
    check_within(policy, {**given, "verify": spec.check_commands, "questions": False})


def check_within(policy: Policy, given: Mapping[str, Any]) -> None:
    """Raise PolicyRefused unless a run with these options gets no more than the policy gives."""
    check_place(policy, given)
    sandbox = (given.get("policy") or Policy()).sandbox_for(given.get("sandbox"))
    run_config("check", {**given, "policy": policy, "sandbox": sandbox})
    policy.check_sandbox(sandbox)


def check_place(policy: Policy, given: Mapping[str, Any]) -> None:
    """Raise PolicyRefused unless the policy covers where a run with these options works."""
    if given.get("repo"):
        run_config("check", {"repo": given["repo"], "policy": policy})
        return
    policy.check_folder(cwd := Path(given["cwd"]))
    if given.get("worktree"):
        policy.check_folder(workspace_root(cwd))
