"""Timing, and the things that several benchmarks set up."""

import functools
import statistics
import subprocess
import time
from dataclasses import dataclass

import claude_orchestrator as co


@dataclass(frozen=True)
class Figure:
    work: str
    ours: float
    theirs: float
    target: float | None = None
    unit: str = "s"

    def __str__(self):
        ratio = self.ours / self.theirs
        values = f"{self.ours:.4g} / {self.theirs:.4g} {self.unit}"
        line = f"{self.work:58} {values:24} {ratio:5.2f}"
        if self.target is None:
            return line
        return f"{line}  target {self.target:<5} {'met' if ratio <= self.target else 'MISSED'}"


def medians(*works, rounds):
    """The median seconds of each function. They take turns, after one round to warm up."""
    return self_timed(*(functools.partial(seconds_of, work) for work in works), rounds=rounds)


def self_timed(*works, rounds):
    """As `medians`, for functions that return their own seconds."""
    times = [[work() for work in works] for _ in range(rounds + 1)][1:]
    return [statistics.median(taken) for taken in zip(*times, strict=True)]


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def bare_cli(model, cwd, prompt="hello", *flags):
    argv = [model.claude, "-p", "--output-format=stream-json", "--verbose", *flags]
    subprocess.run(argv, input=prompt.encode(), cwd=cwd, capture_output=True, check=True)


def restrictions(cwd):
    """The flags by which a run offers fewer tools and loads no settings, which saves some time."""
    argv = co.run("hello", cwd=cwd).argv
    return [flag for flag in argv if flag.startswith(("--setting-", "--strict", "--tools"))]


def git(root, *arguments):
    settings = ["-c", "user.name=Bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


def repository(root, files):
    """A packed repository, as a clone is, with 50 files to a folder."""
    for number in range(files):
        path = root / f"package{number // 50}" / f"module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"VALUE = {number}\n" * 20)
    # git looks again at every file that is as new as its index.
    time.sleep(1.1)
    for command in ("init", "add -A", "commit -qm Start", "gc -q"):
        git(root, *command.split())
    return root
