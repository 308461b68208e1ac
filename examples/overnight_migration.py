"""Add type hints to every module of a repository, and end in one branch that passes its tests.

    python overnight_migration.py path/to/repo "python -m pytest -q"

Try it first with --limit 3, which says what all of it will cost. Stop it whenever you like: the
same command goes on where it stopped. In the morning, read migration.html, and merge the branch
type-hints or run it once more with --apply.
"""

import argparse
import subprocess
import sys

from claude_orchestrator import Task, run_many

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("repo")
parser.add_argument("check", help="the command that must pass")
parser.add_argument("--budget", type=float, default=20, help="in dollars, for all tasks")
parser.add_argument("--limit", type=int, help="try only so many modules, and forecast the rest")
parser.add_argument("--apply", action="store_true", help="put the branch's work in the checkout")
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
    limit=args.limit,
    max_failures=5,
    max_total_cost_usd=args.budget,
    on_usage_limit="wait",
)
try:
    if batch.stopped_by:
        sys.exit(f"Stopped: {batch.stopped_by}")
    if args.limit:
        print("Forecast:", batch.forecast)
    else:
        # A task that conflicts, or breaks the check beside the others, goes back to Claude.
        merged = batch.merge("type-hints", redo=True)
        print(merged)
        if args.apply:
            subprocess.run(["git", "merge", "--squash", merged.branch], cwd=args.repo, check=True)
finally:
    print("Report:", batch.report("migration.html"))
