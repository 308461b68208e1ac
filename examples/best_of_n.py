"""Try one task in three ways, and put the smallest change that passes on a branch.

python best_of_n.py "Fix the crash on empty input" "python -m pytest -q" fix-crash
"""

import argparse
import sys

from claude_orchestrator import Task, run_many

WAYS = {
    "direct": "Take the most direct way.",
    "thorough": "Look for the root cause first.",
    "reuse": "Build on what the code already has.",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task")
parser.add_argument("check", help="the command that must pass")
parser.add_argument("branch", help="the branch to make")
args = parser.parse_args()

batch = run_many(
    [Task(f"{args.task}\n\n{way}", name=name) for name, way in WAYS.items()],
    permission_mode="acceptEdits",
    verify=args.check,
    max_total_cost_usd=10,
)
passed = [outcome for outcome in batch if outcome.status == "done" and outcome.branch]
if not passed:
    sys.exit("No try made a change that passes.")
best = min(passed, key=lambda outcome: len(outcome.result.changes.diff))
merged = batch.merge(args.branch, only=best.name)
if not merged.applied:
    sys.exit(f"{best.name!r} was not merged: {merged.reasons.get(best.name, merged)}")
print(f"Kept {best.name!r} of {len(passed)} that passed. The work is on {merged.branch}")
