"""One Claude implements on a branch, and another reviews it, for up to three rounds.

python implement_and_review.py "Add a --verbose flag"
"""

import argparse
import sys
from dataclasses import dataclass

from claude_orchestrator import run


@dataclass
class Review:
    approved: bool
    comments: str


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("task")
task = parser.parse_args().task

work = run(task, role="implementer", max_cost_usd=5)
for round_number in (1, 2, 3):
    if not work.branch:
        sys.exit(f"Nothing was changed: {work.text}")
    review = run(
        f"Review the latest commits. They are meant to do this: {task}",
        role="reviewer",
        worktree=True,
        base=work.branch,
        output=Review,
        max_cost_usd=2,
    ).output
    if review.approved:
        print(f"Approved in round {round_number}. The work is on {work.branch}")
        break
    work = work.follow_up(f"A reviewer asks for changes:\n\n{review.comments}")
else:
    sys.exit(f"Not approved. The work so far is on {work.branch}")
