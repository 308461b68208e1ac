"""The merge queue's decisions, on a repository that is a model: a commit is a list of names."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import claude_orchestrator as co
from claude_orchestrator.batch.graph import Graph
from claude_orchestrator.batch.merge.queue import Failure, Queue
from claude_orchestrator.batch.merges import Candidate
from claude_orchestrator.workspace.replay import Added, Change
from tests.batch.test_graph import ancestors, graphs


def names_in(commit):
    return commit.split()[1:]


def candidate(name, checks=()):
    return Candidate(name=name, change=Change(old="", new=name, message=""), checks=checks)


class Line:
    def __init__(self, start, clashes):
        self.made, self.clashes = [start], clashes

    def add(self, change):
        if any({change.new, other} in self.clashes for other in names_in(self.made[-1])):
            return Added(False, ["file"])
        self.made.append(f"{self.made[-1]} {change.new}")
        return Added(True)

    def commits(self):
        return self.made[1:]


def merged(after, passes, *, clashes=(), own=False, flaky=()):
    """`passes` is given a check and a set of names. The runs with a number in `flaky` fail."""
    runs = {}

    def check(commit, checks, *, again):
        if checks and (key := (commit, again, *checks)) not in runs:
            failing = [
                c for c in checks if len(runs) in flaky or not passes(c, {*names_in(commit)})
            ]
            runs[key] = Failure(check=failing[0], code="X", message="no") if failing else None
        return runs[key] if checks else None

    graph, common = Graph(after), [] if own else ["all"]
    queue = Queue("onto", graph, common, [], lambda start: Line(start, clashes), check)
    queue.add([candidate(name, [name] if own else []) for name in graph.order])
    queue.finish()
    return queue, runs


def fates(queue):
    return {name: verdict.fate for name, verdict in queue.verdicts.items()}


@st.composite
def worlds(draw):
    """Sets of tasks that break the check together, each perhaps unless another mends it."""
    after = draw(graphs())
    name = st.sampled_from(list(after))
    clashes = draw(st.lists(st.sets(name, min_size=1, max_size=2), max_size=3))
    faults = st.tuples(st.sets(name, min_size=1, max_size=3), st.none() | name)
    return after, clashes, draw(st.lists(faults, max_size=4))


@settings(max_examples=300)
@given(worlds(), st.booleans(), st.sets(st.integers(0, 12), max_size=1))
def test_the_tip_passes_and_each_task_that_is_left_out_deserves_it(world, own, flaky):
    after, clashes, faults = world

    def passes(check, names):
        if own and check not in names:
            return False
        # A task has passed its own check when it was done.
        is_as_done = own and names <= ancestors(after, check) | {check}
        return is_as_done or not any(bad <= names and mend not in names for bad, mend in faults)

    def all_pass(names):
        return all(passes(check, set(names)) for check in (names if own else ["all"]))

    queue, _ = merged(after, passes, clashes=clashes, own=own, flaky=flaky)
    before = []
    for name in Graph(after).order:
        conflicts = any({name, other} in clashes for other in before)
        if not set(after[name]) <= set(before):
            assert fates(queue)[name] == "blocked"
        elif conflicts:
            assert fates(queue)[name] == "conflict"
        elif fates(queue)[name] == "applied":
            before.append(name)
        else:
            assert fates(queue)[name] == "broken" and not all_pass([*before, name])
    assert names_in(queue.tip) == before and all_pass(before)
    if all(mend is None for _, mend in faults) and not own:
        one_by_one = []
        for name in Graph(after).order:
            fits = set(after[name]) <= set(one_by_one) and all_pass([*one_by_one, name])
            if fits and not any({name, other} in clashes for other in one_by_one):
                one_by_one.append(name)
        assert before == one_by_one


@pytest.mark.parametrize(("culprit", "most"), [(None, 1), *((n, 12) for n in (0, 1, 128, 255))])
def test_few_checks_find_a_culprit(culprit, most):
    after = {str(n): [] for n in range(256)}
    queue, runs = merged(after, lambda _, names: str(culprit) not in names)
    assert len(runs) <= most and len(queue.stack) == 256 - (culprit is not None)


def test_a_check_that_fails_once_blames_nobody():
    queue, _ = merged({"a": [], "b": []}, lambda *_: True, flaky={0})
    assert (names_in(queue.tip), queue.flaky) == (["a", "b"], {"b"})


@pytest.mark.parametrize("own", [False, True])
def test_nobody_is_blamed_for_a_check_that_fails_on_onto(own):
    with pytest.raises(co.VerifyFailed, match="no task is blamed") as raised:
        merged({"a": [], "b": []}, lambda *_: False, own=own)
    assert raised.value.code == "ONTO_FAILS"


def test_one_tasks_check_that_fails_on_onto_holds_up_no_other():
    queue, _ = merged({"a": [], "b": [], "c": ["a"]}, lambda check, _: check != "a", own=True)
    assert fates(queue) == {"a": "blocked", "b": "applied", "c": "blocked"}


def test_a_redo_lets_the_tasks_after_it_in():
    after = {"a": [], "b": [], "c": ["b"], "d": ["c"], "e": []}
    queue, _ = merged(after, lambda _, names: "d" not in names, clashes=[{"a", "b"}])
    assert [fates(queue)[name] for name in "bcd"] == ["conflict", "blocked", "blocked"]
    queue.redo(lambda old: [old, old.replace(change=old.change.replace(new=old.name.upper()))])
    assert names_in(queue.tip) == ["a", "e", "B", "c", "D"]
