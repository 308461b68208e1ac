"""Jobs of every kind, with a random fault at a random moment, while the user works on."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stress.faults import KINDS, play
from tests.stress.findings import SEED, SIZE, Tally, print_table
from tests.stress.processes import WorkerFailed, in_worker

# Each scenario has a limit of its own, so the whole needs none.
pytestmark = [pytest.mark.stress, pytest.mark.timeout(0)]

WORKERS = 4


def test_no_promise_is_broken_by_any_fault(capsys):
    tally, seeds, played, jobs = Tally(), itertools.count(SEED), [], []

    def work():
        # A finding counts as a job, so that the run ends even if every scenario breaks off.
        while (seed := next(seeds)) < SEED + len(KINDS) or len(jobs) + tally.counts.total() < SIZE:
            replay = f"tests.stress.faults {seed}"
            try:
                for one in in_worker(play, seed):
                    tally.add(one.findings, replay)
                    played.append(one)
                    jobs.extend(one.jobs)
            except WorkerFailed as failure:
                tally.add([failure.args], replay)

    with capsys.disabled():
        with ThreadPoolExecutor(WORKERS) as pool:
            for worker in [pool.submit(work) for _ in range(WORKERS)]:
                worker.result()
        print_by("kind", played)
        print_by("fault", played)
        print_table(("Kind in the store", "jobs"), Counter(jobs).most_common())
        print(f"\nBudgets that were reached: {sum(one.has_met_budget for one in played)}")
        print(f"Things that the user did: {sum(one.user_actions for one in played)}")
        tally.print()
    assert tally.counts.total() == 0
    assert {one.kind for one in played} == {kind.name for kind in KINDS}
    *_, faults, hits = sums(played)
    assert hits > faults / 3


def sums(played):
    rows = [(1, len(one.jobs), one.fault != "none", one.has_hit) for one in played]
    return list(map(sum, zip(*rows, strict=True)))


def print_by(field, played):
    names = sorted({getattr(one, field) for one in played})
    rows = [(name, *sums(one for one in played if getattr(one, field) == name)) for name in names]
    heads = (field.title(), "scenarios", "jobs", "faults", "hit a job")
    print_table(heads, [*rows, ("all", *sums(played))])
