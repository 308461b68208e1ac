"""How runs look in a notebook."""

from __future__ import annotations

import pprint
from collections import deque
from typing import TYPE_CHECKING, Any

from claude_orchestrator import markup
from claude_orchestrator.display.lines import describe
from claude_orchestrator.local.result import RunResult, denied_tools
from claude_orchestrator.text import dollars, duration_text, one_line

if TYPE_CHECKING:
    from claude_orchestrator.local.run import LocalRun

_LINES_SHOWN = 10


def result_view(result: RunResult[Any]) -> markup.Html:
    facts = {
        "cost": dollars(result.cost_usd),
        "time": duration_text(result.duration),
        "turns": result.num_turns,
        "attempts": result.attempts if result.attempts > 1 else None,
        "model": result.model,
        "branch": result.branch,
        "denied": denied_tools(result) or None,
    }
    said = result.text if result.output is None else pprint.pformat(result.output)
    parts = [markup.block(said)]
    if result.changes and (files := result.changes.files):
        summary = f"Changed files: {len(files)}"
        parts.append(markup.folded(summary, markup.diff_block(result.changes.diff)))
    return markup.card(f"Result of {result.job_id}", None, facts, *parts)


def job_view(job: LocalRun[Any]) -> markup.Html:
    lines = deque(filter(None, map(describe, job.events(follow=False))), maxlen=_LINES_SHOWN)
    error = job.error
    facts = {"job": job.job_id, "error": error and error.code}
    return markup.card(one_line(job.prompt), job.status, facts, markup.block("\n".join(lines)))
