"""A merge, a publish, a revert and a takeover of old data, each killed at each of its steps."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.stress.findings import DEFAULT_SIZE, SEED, SIZE, Tally, print_table
from tests.stress.processes import WorkerFailed, in_worker
from tests.stress.steps import Kill, play

# Each kill has a limit of its own, so the whole needs none.
pytestmark = pytest.mark.timeout(0)

WORKERS = 2


def case(kind, sample, mark=pytest.mark.stress):
    """From the default size on, all its kills are made. Below that, `sample` for each 60."""
    return pytest.param(kind, sample, id=kind, marks=mark)


@pytest.mark.parametrize(
    ("kind", "sample"),
    [
        *(case("merge", 14), case("publish", 10), case("repair", 11)),
        *(case(kind, 10) for kind in ("revert", "revert-apply", "apply", "apply-revert")),
        *(case(kind, 10, pytest.mark.release) for kind in ("old-batch", "old-revert")),
    ],
)
def test_the_next_call_finishes_what_was_killed_at_any_step(kind, sample, capsys):
    tally = Tally()

    def make(kills):
        """A worker that breaks off costs only the kill that it was at."""
        played, waiting = [], list(kills)
        while waiting:
            try:
                for one in in_worker(play, kind, tuple(waiting)):
                    tally.add(one.findings, replay(kind, waiting.pop(0)))
                    played.append(one)
            except WorkerFailed as failure:
                tally.add([failure.args], replay(kind, waiting.pop(0) if waiting else None))
        return played

    with capsys.disabled():
        (unkilled,) = make([None])
        kills = all_kills(unkilled.steps)
        count = (
            len(kills) if SIZE >= DEFAULT_SIZE else min(math.ceil(sample * SIZE / 60), len(kills))
        )
        chosen = random.Random(SEED).sample(kills, count)
        with ThreadPoolExecutor(WORKERS) as pool:
            shares = pool.map(make, [chosen[n::WORKERS] for n in range(WORKERS)])
            missed = [one.kill for share in shares for one in share if not one.step]
        rows = [(f"steps of the {role}", len(steps)) for role, steps in unkilled.steps.items()]
        rows += [("possible kills", len(kills)), ("made", count - len(missed))]
        print_table((kind, ""), [*rows, ("findings", tally.counts.total())])
    assert (tally.counts.total(), missed) == (0, [])
    assert len(kills) > 10


def all_kills(steps):
    """Each process dies at each of its steps. At a keeper's, so does its caller, and so do both."""
    return [
        Kill(role, number, victim)
        for role in sorted(steps)
        for number in range(1, len(steps[role]) + 1)
        for victim in ([role, "caller", "both"] if role == "keeper" else [role])
    ]


def replay(kind, kill):
    return " ".join(map(str, ["tests.stress.steps", kind, *(kill or ())]))
