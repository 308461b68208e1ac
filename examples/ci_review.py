"""Review a branch in CI with no right to write, and fail the job on a serious finding.

python ci_review.py origin/main
"""

import argparse
import sys
from dataclasses import dataclass
from typing import Literal

from claude_orchestrator import run


@dataclass
class Finding:
    file: str
    line: int
    severity: Literal["serious", "minor"]
    problem: str


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("base", help="the ref that the branch is compared with")
base = parser.parse_args().base

result = run(
    f"Review what `git diff {base}...HEAD` shows. Report only real defects.",
    role="reviewer",
    # The branch's own CLAUDE.md was written by whoever wrote the branch.
    project_instructions=False,
    output=list[Finding],
    max_cost_usd=2,
    timeout=900,
)
for finding in result.output:
    print(f"{finding.file}:{finding.line}: {finding.severity}: {finding.problem!r}")
sys.exit(any(finding.severity == "serious" for finding in result.output))
