"""The order of tasks, which may start when, and the forecast."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import claude_orchestrator as co
from claude_orchestrator.batch.folder import TaskRecord, TaskRun
from claude_orchestrator.batch.forecast import forecast_of
from claude_orchestrator.batch.graph import Graph, Schedule


@st.composite
def graphs(draw):
    names = [f"t{n}" for n in range(draw(st.integers(1, 8)))]
    after = {
        name: draw(st.lists(st.sampled_from(names[:n]), max_size=3)) if n else []
        for n, name in enumerate(names)
    }
    return {name: after[name] for name in draw(st.permutations(names))}


def ancestors(after, name):
    return {found for other in after[name] for found in {other} | ancestors(after, other)}


def test_tasks_go_in_the_order_given_with_their_dependencies_first():
    assert Graph({"c": ["b", "a"], "x": [], "a": [], "b": []}).order == ["a", "b", "c", "x"]


def test_a_long_chain_needs_no_recursion():
    after = {str(n): [str(n + 1)] for n in range(5000)} | {"5000": []}
    assert Graph(after).order == list(reversed(after))


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ({"a": ["a"]}, "cycle: 'a', 'a' each"),
        ({"x": ["a"], "a": ["b"], "b": ["c"], "c": ["a"]}, "cycle: 'a', 'b', 'c', 'a' each"),
        ({"helper": [], "b": ["helpr"]}, "task 'b' names 'helpr'.*Did you mean 'helper'"),
        ({f"name{n}": ["?"] for n in range(3000)}, "and 2995 more"),
    ],
)
def test_a_cycle_or_an_unknown_name_is_named(after, message):
    with pytest.raises(co.InvalidInput, match=message):
        Graph(after)


@given(graphs(), st.data())
def test_a_task_starts_after_all_before_it_and_is_blocked_by_any_that_did_not_pass(after, data):
    some = st.sets(st.sampled_from(list(after)))
    graph, to_run, good = Graph(after), data.draw(some), data.draw(some)
    schedule, running, ended = Schedule(graph, to_run, good - to_run), [], set()
    while schedule.left or running:
        while (name := schedule.take()) is not None:
            before = ancestors(after, name)
            assert before & to_run <= ended and name not in ended
            assert schedule.blocker.get(name) in (before - good or {None})
            assert set(graph.with_ancestors([name])) == before | {name}
            implied = {x for other in before for x in ancestors(after, other)}
            assert set(graph.nearest(name)) == before - implied
            running.append(name)
        ended.add(name := running.pop(data.draw(st.integers(0, len(running) - 1))))
        schedule.end(name, "done", has_passed=name in good)
    assert ended == to_run


def test_only_a_done_task_breaks_a_row_of_failures():
    names = list("abcde")
    schedule, counts = Schedule(Graph(dict.fromkeys(names, ())), names, ()), []
    for status in ("failed", "done", "failed", "skipped", "failed"):
        schedule.end(schedule.take(), status, has_passed=False)
        counts.append(schedule.failures_in_a_row)
    assert counts == [1, 0, 1, 1, 2]


def record(name, status, cost=None, seconds=0, final=True):
    runs = [] if status == "pending" else [TaskRun("job", 0, None, 100, 100 + seconds, cost)]
    return TaskRecord(name, "", "w", "l", {}, status, final=final and bool(runs), runs=runs)


def forecast(*records, after=None, concurrency=2):
    named = {r.name: r for r in records}
    return forecast_of(named, Graph(dict.fromkeys(named, ()) | (after or {})), concurrency)


def test_the_forecast_goes_by_the_tasks_that_ended_by_themselves():
    ended = [record("a", "done", 1, 10), record("b", "failed", 2, 20), record("c", "skipped", 0)]
    rest = [record("d", "cancelled", 0.5, 99, final=False), record("e", "pending")]
    assert forecast(*ended, *rest) == co.Forecast(5.5, 25, 0.5, 1, 3, 2)
    assert forecast(*ended, *rest, after={"d": ["b"], "e": ["d"]}).duration == 40
    assert forecast(*rest, ended[2]) is None
    assert forecast(record("a", "done", None, 10), *rest).cost_usd is None
