"""Bump one dependency in several GitHub repositories, and merge each pull request that passes.

    python dependency_bump.py httpx==0.27.2 httpx==0.28.1 "uv run pytest -q" acme/api acme/web

It needs `gh auth login`. Stop it whenever you like: the same command goes on where it stopped, as
it does once a reviewer has approved. Then read bump.html.
"""

import argparse
import shlex
import sys

from claude_orchestrator import Task, run_many

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("old", help="the pin as it is written; a repository without it is skipped")
parser.add_argument("new", help="the pin to put in its place")
parser.add_argument("check", help="the command that must pass, in a fresh clone")
parser.add_argument("repos", nargs="+", help="each as owner/name")
parser.add_argument("--budget", type=float, default=20, help="in dollars, with the repairs")
args = parser.parse_args()

prompt = f"Replace the dependency {args.old} with {args.new}, and adapt the code that uses it."
needed = shlex.join(["git", "grep", "-qwF", "-e", args.old])

batch = run_many(
    [Task(prompt, name=repo, repo=repo, only_if=needed) for repo in args.repos],
    name=f"bump to {args.new}",
    permission_mode="acceptEdits",
    verify=args.check,
    attempts=2,
    commit_message=f"Bump to {args.new}",
    max_total_cost_usd=args.budget,
)
try:
    # A failed check, a request for changes or a conflict goes back to Claude, twice at most.
    pulls = batch.publish(repair=2, merge=True)
    width = max(map(len, args.repos))
    for outcome in batch:
        detail = outcome.pull_request or (outcome.error and outcome.error.code)
        print(f"{outcome.name:{width}}  {outcome.status:7}  {detail}")
finally:
    print("Report:", batch.report("bump.html"))
needing = [outcome for outcome in batch if outcome.skipped_because != "only_if"]
sys.exit(sum(pull.state == "merged" for pull in pulls) < len(needing))
