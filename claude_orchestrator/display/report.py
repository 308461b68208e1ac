"""The page that `Batch.report` writes. It has no script and loads nothing."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib import resources

from claude_orchestrator import markup
from claude_orchestrator.markup import escaped
from claude_orchestrator.text import duration_text, one_line

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
# A longer time in which nothing ran, such as a night between two calls, is drawn this short.
_LONGEST_GAP_SECONDS = 2


@dataclass(frozen=True)
class Span:
    lane: int
    start: float
    end: float | None
    status: str

    @property
    def seconds(self) -> float:
        return max((self.end or time.time()) - self.start, 0)


@dataclass(frozen=True)
class TaskLine:
    name: str
    status: str
    cost_usd: float
    cost: str
    spans: list[Span]
    after: list[str]
    fate: str | None
    is_held_up: bool


@dataclass(frozen=True)
class Detail:
    """What a task, a redo or a repair did. `later` has a task's redos and repairs, by title."""

    facts: Mapping[str, object] = field(default_factory=dict)
    error: str = ""
    asked: str = ""
    reply: str = ""
    diff: str = ""
    checks: str = ""
    transcript: str = ""
    later: Sequence[tuple[str, Detail]] = ()


@dataclass(frozen=True)
class Overview:
    """`causes` names the tasks that failed in each way. `order` has dependencies first."""

    name: str
    counts: str
    cost: str
    stopped: str
    forecast: str | None
    causes: list[tuple[str, list[str]]]
    order: list[str]
    merge: markup.Html
    merge_repairs: Sequence[tuple[str, Detail]]
    pull_requests: markup.Html


def page(
    overview: Overview, tasks: Mapping[str, TaskLine], details: Iterable[Detail]
) -> Iterator[str]:
    """Yield the page in pieces, so that only one task's details are in memory at a time."""
    name, lines = overview.name, list(tasks.values())
    links = {line.name: _link(number, line) for number, line in enumerate(lines)}
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    spans = [span for line in lines for span in line.spans]
    offsets, length = _axis(spans)
    began = f"{datetime.fromtimestamp(min(offsets)):%Y-%m-%d %H:%M}" if spans else "not yet"
    totals = {
        "Tasks": f"{len(lines)}: {overview.counts}",
        "Cost": overview.cost,
        "Time at work": duration_text(length),
        "Began": began,
    }
    yield (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escaped(name)}</title><style>{style}</style></head><body><h1>{escaped(name)}</h1>"
    )
    yield '<dl class="totals">'
    yield from (
        f"<div><dt>{key}</dt><dd>{escaped(text)}</dd></div>" for key, text in totals.items()
    )
    yield "</dl>"
    if overview.stopped:
        yield f'<p class="problem">Stopped early: {escaped(overview.stopped)}</p>'
    if overview.forecast:
        yield f"<h2>Forecast</h2><p>{escaped(overview.forecast)}</p>"
    if overview.merge:
        yield f"<h2>Merge</h2>{overview.merge}{_later_runs(overview.merge_repairs)}"
    if overview.pull_requests:
        yield f'<h2>Pull requests</h2><div class="wide">{overview.pull_requests}</div>'
    if overview.causes:
        yield "<h2>Failures by cause</h2>"
    for cause, names in overview.causes:
        yield f'<p class="cause"><b>{len(names)}</b> {escaped(cause)}</p>'
        yield f'<div class="names">{"".join(map(links.__getitem__, names))}</div>'
    if any(line.after for line in lines):
        yield "<h2>Graph</h2>"
        yield from _graph(map(tasks.__getitem__, overview.order), links)
    yield "<h2>Timeline</h2>"
    yield from _timeline(lines, offsets, length or 1)
    yield "<h2>Tasks</h2>"
    yield '<input type="checkbox" id="only"><label for="only"> Hide the tasks that are done</label>'
    highest_cost = max((line.cost_usd for line in lines), default=0) or 1
    for number, (line, detail) in enumerate(zip(lines, details, strict=True)):
        yield _task(number, line, detail, highest_cost)
    yield "</body></html>\n"


def _link(number: int, line: TaskLine) -> str:
    name = escaped(one_line(line.name, 40))
    return f'<a class="{line.status}" href="#task-{number}" title="{line.status}">{name}</a>'


def _graph(lines: Iterable[TaskLine], links: Mapping[str, str]) -> Iterator[str]:
    """A row for each set of dependencies. Arrows for hundreds of tasks could not be read."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for line in lines:
        rows.setdefault(tuple(line.after), []).append(line.name)
    yield '<div class="graph">'
    for after, names in rows.items():
        before, then = ("".join(map(links.__getitem__, side)) for side in (after, names))
        yield f'<div class="names">{before or "<span>the base</span>"}</div><div>→</div>'
        yield f'<div class="names">{then}</div>'
    yield "</div>"


def _axis(spans: list[Span]) -> tuple[dict[float, float], float]:
    """Return each start time's offset on an axis with short idle gaps, and the axis's length."""
    offsets, skipped, busy_until = {}, 0.0, 0.0
    for span in sorted(spans, key=lambda span: span.start):
        gap = span.start - busy_until
        skipped += max(gap - _LONGEST_GAP_SECONDS, 0) if busy_until else gap
        offsets[span.start] = span.start - skipped
        busy_until = max(busy_until, span.start + span.seconds)
    return offsets, busy_until - skipped


def _timeline(lines: list[TaskLine], offsets: dict[float, float], length: float) -> Iterator[str]:
    lanes: dict[int, list[str]] = {}
    for number, line in enumerate(lines):
        for span in line.spans:
            place = f"left:{offsets[span.start] / length:.3%};width:{span.seconds / length:.3%}"
            title = escaped(f"{one_line(line.name)}: {span.status}, {duration_text(span.seconds)}")
            link = f'href="#task-{number}" title="{title}"'
            bar = f'<a class="{span.status}" style="{place}" {link}></a>'
            lanes.setdefault(span.lane, []).append(bar)
    yield from (f'<div class="lane">{"".join(bars)}</div>' for _, bars in sorted(lanes.items()))
    yield (
        '<div class="axis"><span>0</span><span>One row for each task that ran at once. Idle time '
        f"is left out.</span><span>{duration_text(length)}</span></div>"
    )


def _task(number: int, line: TaskLine, detail: Detail, highest_cost: float) -> str:
    seconds = sum(span.seconds for span in line.spans)
    figures = (line.cost, duration_text(seconds)) if line.spans else ("", "")
    fate = f" {markup.badge(line.fate)}" if line.fate and line.fate != "unfinished" else ""
    is_done = line.status == "done" and line.fate in (None, "applied", "redone", "unchanged")
    is_done &= not line.is_held_up
    summary = (
        f'<summary><span class="status {line.status}">{line.status}</span>'
        f'<span class="name">{escaped(one_line(line.name, 200))}{fate}</span>'
        f'<span class="cost"><i style="width:{line.cost_usd / highest_cost:.1%}"></i></span>'
        f'<span class="figure">{figures[0]}</span><span class="figure">{figures[1]}</span>'
        "</summary>"
    )
    body = f'<div class="body" id="task-{number}">{_body(detail)}</div>'
    return f'<details class="task{" is-done" * is_done}">{summary}{body}</details>'


def _body(detail: Detail) -> markup.Html:
    parts = (
        markup.table((key, value) for key, value in detail.facts.items() if value is not None),
        f'<div class="problem">{markup.block(detail.error)}</div>' if detail.error else "",
        markup.folded("What it was asked", markup.block(detail.asked)),
        markup.block(detail.reply),
        markup.diff_block(detail.diff),
        markup.folded("Setup and checks", markup.block(detail.checks)),
        markup.folded("Transcript", markup.block(detail.transcript)),
        _later_runs(detail.later),
    )
    return markup.Html("".join(parts))


def _later_runs(runs: Iterable[tuple[str, Detail]]) -> str:
    shown = (markup.folded(title, _body(detail)) for title, detail in runs)
    return "".join(f'<div class="later">{run}</div>' for run in shown)
