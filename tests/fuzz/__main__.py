"""Fuzz one target: `python -m tests.fuzz TARGET [libFuzzer's flags, or inputs to try again]`.

A target is a module in `targets/` with `MOST_BYTES`, `seeds()`, `mutate` and `check(data)`. The
corpus, and each input that fails, are kept in `.fuzz/TARGET`.
"""

import importlib
import os
import random
import shutil
import sys
from pathlib import Path

import atheris

HANG_SECONDS = 20


def main(name, *arguments):
    folder = Path(__file__).parents[2] / ".fuzz" / name
    home, corpus = folder / "home", folder / "corpus"
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    corpus.mkdir(exist_ok=True)
    os.environ |= {"HOME": str(home), "CLAUDE_ORCHESTRATOR_HOME": str(home / "store")}
    with atheris.instrument_imports(include=["claude_orchestrator"]):
        target = importlib.import_module(f"tests.fuzz.targets.{name}")
        seeds = target.seeds()
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
            target.check(seed)  # What the library imports only on first use is instrumented too.

    def mutate(data, most, seed):
        chance = random.Random(seed)
        return target.mutate(data, chance.choice(seeds), chance, mutate_bytes)[:most]

    def mutate_bytes(data):
        return atheris.Mutate(data, len(data) + 100)

    flags = [f"-max_len={target.MOST_BYTES}", f"-timeout={HANG_SECONDS}"]
    flags += [f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    inputs = [str(corpus)] if all(word.startswith("-") for word in arguments) else []
    atheris.Setup([name, *flags, *arguments, *inputs], target.check, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
