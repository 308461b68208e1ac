"""Each target of the fuzzer still takes its seeds, and a few changes to them, without atheris."""

import importlib
from pathlib import Path
from random import Random

import pytest

# The target for records needs a store on disk, and git for its diffs.
NAMES = [
    pytest.param(path.stem, marks=[pytest.mark.slow] * (path.stem == "records"))
    for path in sorted(Path(__file__).with_name("targets").glob("*.py"))
]


@pytest.mark.parametrize("name", NAMES)
def test_a_target_takes_its_seeds(name):
    target, chance = importlib.import_module(f"tests.fuzz.targets.{name}"), Random(0)
    seeds = target.seeds()
    assert len(seeds) > 20
    changed = [target.mutate(*chance.sample(seeds, 2), chance, lambda b: b[1:]) for _ in range(10)]
    for data in seeds + changed:
        target.check(data)
