"""Add type hints to every module of a repository, each on its own branch and checked by its tests.

    python overnight_migration.py path/to/repo "python -m pytest -q"

Stop it whenever you like: the same command goes on where it stopped. In the morning, read
migration.html and run it once more with --apply.
"""

import argparse
import subprocess

from claude_orchestrator import Task, run_many

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("repo")
parser.add_argument("check", help="the command that must pass")
parser.add_argument("--budget", type=float, default=20, help="in dollars, for all tasks")
parser.add_argument("--apply", action="store_true", help="merge the done tasks into the checkout")
args = parser.parse_args()

listing = subprocess.check_output(["git", "ls-files", "-z", "*.py"], cwd=args.repo, text=True)
paths = listing.split("\0")[:-1]

batch = run_many(
    [Task(f"Add type hints to {path}. Change nothing else.", name=path) for path in paths],
    name="type-hints",
    cwd=args.repo,
    permission_mode="acceptEdits",
    verify=args.check,
    attempts=2,
    max_total_cost_usd=args.budget,
    on_usage_limit="wait",
)
print("Report:", batch.report("migration.html"))
if args.apply:
    merged = batch.apply()
    print(f"Applied {len(merged.applied)}; conflicts: {merged.conflicts}")
