"""One call, killed at one of its steps: `python -m tests.stress.steps KIND ROLE NUMBER VICTIM`."""

import json
import os
import random
import shutil
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

from tests.stress import batches, last_release, publishing, step_hook, undoing
from tests.stress import findings as found
from tests.stress.processes import Caller
from tests.stress.user import User

KINDS = {
    "merge": batches.Merge,
    "publish": publishing.Publish,
    "repair": publishing.PublishWithRepair,
    "revert": undoing.Revert,
    "revert-apply": undoing.RevertThenApply,
    "apply": undoing.Apply,
    "apply-revert": undoing.ApplyThenRevert,
    "old-batch": last_release.BatchOfRelease,
    "old-revert": last_release.RevertOfRelease,
}


class Kill(NamedTuple):
    """`victim` is killed just before the step `number`, counted from 1, of the process `role`.

    It is that process, or at a keeper's step also "caller" or "both".
    """

    role: str
    number: int
    victim: str


class Played(NamedTuple):
    """`step` is None if the kill's step never came. `steps` are those that each role took."""

    kill: Kill | None
    step: str | None
    steps: dict
    findings: list


def play(kind, kills):
    """Yields a `Played` for each kill, or for None with no kill. All start from the same files."""
    with tempfile.TemporaryDirectory() as name, KINDS[kind].prepared(random.Random(1)) as scenario:
        scratch, places = Path(name), (scenario.folder, scenario.model.home)
        python = _python_with_hook(scratch / "python")
        subprocess.run(["cp", "-a", *places, scratch], check=True)
        for kill in kills:
            with scenario.services():
                yield _play_once(scenario, kill, python, Path(tempfile.mkdtemp(dir=scratch)))
            for place in places:
                shutil.rmtree(place)
                subprocess.run(["cp", "-a", scratch / place.name, place], check=True)


def _play_once(scenario, kill, python, logs):
    def call():
        plan = {
            "logs": str(logs),
            "roles": scenario.roles,
            "places": [str(scenario.folder), str(scenario.model.home)],
            "at": kill and kill[:2],
            "victim": kill and kill.victim,
        }
        os.environ[step_hook.VARIABLE], sys.executable = json.dumps(plan), str(python)
        step_hook.install()
        scenario.call()

    scenario.fault, user = "kill" if kill else "none", User(scenario.repo, scenario.chance)
    user.act()
    caller = Caller(call)
    findings = caller.wait()
    findings += scenario.findings(caller.error)
    user.look()
    findings += [(found.LOST, loss) for loss in user.losses]
    steps = {log.name: log.read_text().splitlines() for log in logs.iterdir()}
    (step, *_) = steps.pop("killed", [None])
    told = [(counter, f"killed before `{step}`: {detail}") for counter, detail in findings]
    return Played(kill, step, steps, told)


def _python_with_hook(folder):
    """A keeper ignores PYTHONPATH, so it gets the hook from an environment of its own."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    shutil.copy(step_hook.__file__, packages)
    lines = [f"import site; site.addsitedir({path!r})" for path in site.getsitepackages()]
    # Python reads this file twice, and imports a module once.
    (packages / "steps.pth").write_text("\n".join([*lines, "import installing"]))
    (packages / "installing.py").write_text("import step_hook; step_hook.install()")
    return folder / "bin/python"


if __name__ == "__main__":
    kind, *where = sys.argv[1:]
    for played in play(kind, [Kill(where[0], int(where[1]), where[2]) if where else None]):
        for role, steps in played.steps.items():
            print(*(f"{role} {number} {step}" for number, step in enumerate(steps, 1)), sep="\n")
        print(*(f"{counter}: {detail}" for counter, detail in played.findings), sep="\n")
