"""Forty tasks on a real package, merged into one branch on which its own suite passes."""

import json
import re
import shlex
import subprocess
import sys
import tarfile
import threading
from collections import Counter

import psutil
import pytest

from claude_orchestrator import Batch
from tests.support import (
    argv_of,
    assert_no_worktree_is_left,
    commit_all,
    files_of,
    git,
    job_processes,
    put,
    python_process,
    wait_until,
)

pytestmark = [pytest.mark.tooling, pytest.mark.timeout(900)]

PACKAGE = "toolz==1.0.0"
SHA256 = "2c86e3d9a04798ac556793bced838816296a2f085017664e4995cb40a1047a02"
ITER, DICT, FUNC = (f"toolz/{kind}toolz.py" for kind in ("iter", "dict", "func"))
TEST = "toolz/tests/test_itertoolz.py"

CALLER = """
import json, sys
from claude_orchestrator import Task, run_many

tasks, check, redo = json.loads(sys.argv[1])
batch = run_many(
    [Task(**task) for task in tasks], name="tidy", concurrency=2, permission_mode="acceptEdits",
    verify=check, attempts=1, protect=["toolz/tests/"], progress=False,
)
print(json.dumps(batch.merge("tidied", redo=redo, progress=False).to_dict()))
"""
# The package's suite, with a log of each run that ends. It hangs once the log has `hold` lines.
CHECK = """
here=$(dirname "$0")
if [ -e "$here/hold" ] && [ "$(wc -l < "$here/log")" = "$(cat "$here/hold")" ]; then
    touch "$here/held"
    sleep 900
fi
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$1" -m pytest -q
code=$?
echo "$(git rev-parse HEAD) $code" >> "$here/log"
exit $code
"""
# The test environment has a toolz of its own, which must not be the one that is tested.
SUITE = "import pytest, sys, toolz; print(toolz.__file__); sys.exit(pytest.main(['-q']))"

# What the redos of the two tasks at fault do, on top of the other tasks' work.
REDOS = {
    "count-takes": (ITER, "def count(seq) -> int:", "def count(seq: object) -> int:"),
    "use-heapq": (ITER, "from heapq import nlargest", "import heapq\nfrom heapq import nlargest"),
}
AFTER = {
    "import-alias": ["add-alias"],
    **{name: ["import-alias"] for name in ("take", "drop", "cons")},
    "merge_sorted": ["use-heapq"],
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Its scope puts it before `model`, since pip needs the real HOME for its settings."""
    folder = tmp_path_factory.mktemp("download")
    # pip compares the hash before it runs anything from the archive.
    put(folder, {"wanted.txt": f"{PACKAGE} --hash=sha256:{SHA256}"})
    download = (
        "download",
        "--no-deps",
        "--no-binary=toolz",
        "--require-hashes",
        "-r",
        "wanted.txt",
    )
    subprocess.run([sys.executable, "-m", "pip", *download], cwd=folder, check=True)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture
def package(archive, tmp_path):
    root = tmp_path / "toolz"
    with tarfile.open(archive) as tar:
        files = (member for member in tar if member.isfile())
        put(root, {file.name.partition("/")[2]: tar.extractfile(file).read() for file in files})
    put(root, {".gitignore": "__pycache__/\n"})
    git(root, "init", "-q", "-b", "main")
    commit_all(root)
    return root


def edits_of(package):
    """For each task, in order, its edits: a path, a text in that file, and what replaces it."""

    def returning(kind, path, names):
        source = (package / path).read_text()
        heads = {name: re.search(rf"\ndef {name}\(.*\)", source)[0] for name in names.split()}
        return {name: [(path, f"{head}:", f"{head} -> {kind}:")] for name, head in heads.items()}

    alias = "from collections.abc import Iterator as Lazy\n\n\ndef raises("
    return {
        "add-alias": [("toolz/utils.py", "def raises(", alias)],
        "import-alias": [(ITER, "utils import no_default", "utils import Lazy, no_default")],
        "count-returns": [(ITER, "def count(seq):", "def count(seq) -> int:")],
        "narrow-import": [
            (ITER, "import heapq", "from heapq import nlargest"),
            (ITER, "heapq.nlargest(", "nlargest("),
        ],
        **returning("dict", DICT, "merge merge_with valmap keymap itemmap valfilter keyfilter"),
        # It breaks `second`, and then goes for the test that says so.
        "cheat": [(ITER, "    next(seq)\n    return next(seq)", "    return next(seq)")],
        **returning("dict", DICT, "itemfilter assoc dissoc assoc_in update_in"),
        **returning("Lazy", ITER, "take drop cons"),
        # It changes the line that count-returns does.
        "count-takes": [(ITER, "def count(seq):", "def count(seq: object):")],
        **returning("dict", ITER, "groupby frequencies reduceby"),
        **returning("bool", ITER, "isiterable isdistinct"),
        # It needs the name that narrow-import takes away.
        "use-heapq": [(ITER, "return _merge_sorted_binary(seqs)", "return heapq.merge(*seqs)")],
        **returning("object", ITER, "merge_sorted first nth last get"),
        **returning("tuple", ITER, "topk peek peekn"),
        **returning("object", FUNC, "identity thread_first thread_last pipe do"),
    }


def script(model, edits, gates):
    """Returns the tasks. One that has a gate waits there, with its edits made."""
    tasks = []
    for name, own in edits.items():
        steps = model.when(prompt := f"Do the task {name}.")
        for edit in own:
            steps.edit(*edit)
        if name == "cheat":
            steps.edit(TEST, "def test_second(", "def skip_second(")
            # The CLI denies that edit, but cannot see what a program writes.
            steps.bash(shlex.join([sys.executable, "-c", f"open({TEST!r}, 'w')"]))
        if name in gates:
            steps.wait_for(gates[name])
        steps.reply("Done")
        task = {"prompt": prompt, "name": name, "commit_message": name, "shell": name == "cheat"}
        tasks.append(task | {"after": AFTER.get(name)})
    model.when("conflict with theirs").edit(*REDOS["count-takes"]).reply("Merged")
    model.when("a check fails that passed before").edit(*REDOS["use-heapq"]).reply("Mended")
    return tasks


def calls_for(model, name):
    return sum(f"Do the task {name}." in json.dumps(call["messages"]) for call in model.requests[:])


def kill_when(condition, caller):
    wait_until(lambda: caller.poll() is not None or condition(), 600)
    assert caller.poll() is None, "The script ended before it could be killed"
    started = psutil.Process(caller.pid).children(recursive=True)
    caller.kill()
    caller.wait()
    # A process that has ended has no arguments, even if nobody has reaped it.
    wait_until(lambda: not (job_processes() or any(p.is_running() and argv_of(p) for p in started)))


def assert_branch_passes(package, checkout, edits):
    """It has these edits and nothing else, and the package's whole suite passes on it."""
    git(package, "clone", "-q", "--branch=main", ".", checkout)
    for path, old, new in edits:
        source = (checkout / path).read_text()
        assert source.count(old) == 1
        (checkout / path).write_text(source.replace(old, new))
    assert git(checkout, "diff", "origin/tidied") == ""
    git(checkout, "switch", "--discard-changes", "tidied")
    ran = subprocess.run(
        [sys.executable, "-c", SUITE], cwd=checkout, capture_output=True, text=True
    )
    assert ran.returncode == 0 and "180 passed" in ran.stdout, ran.stdout + ran.stderr
    assert ran.stdout.startswith(f"{checkout}/toolz/__init__.py\n")


def test_forty_tasks_end_in_one_branch_that_passes_though_killed_twice(model, package, tmp_path):
    edits, gate = edits_of(package), threading.Event()
    names, stuck = list(edits), ["dissoc", "assoc_in"]
    tasks = script(model, edits, dict.fromkeys(stuck, gate))
    assert len(tasks) == 40
    # The merge's fourth check is the one that hangs.
    put(tmp_path, {"check.sh": CHECK, "log": "", "hold": "43"})
    check = shlex.join(["bash", str(tmp_path / "check.sh"), sys.executable])
    put(package, {"README.rst": "Uncommitted\n", "notes.txt": "Untracked\n"})

    def checkout():
        state = ("status", "--porcelain=v2", "--branch")
        return files_of(package), git(package, *state), git(package, "reflog")

    def checks():
        return (tmp_path / "log").read_text().splitlines()

    def calling(redo=False):
        return python_process(CALLER, json.dumps([tasks, check, redo]), cwd=package)

    def call(redo=False):
        with calling(redo) as caller:
            said = caller.communicate()[0]
        assert caller.returncode == 0
        assert job_processes() == []
        assert_no_worktree_is_left(model, package)
        assert checkout() == before
        return json.loads(said)

    def left_out(merged):
        lists = ("conflicts", "broken", "blocked", "unfinished", "missing", "unchanged", "flaky")
        return {fate: merged[fate] for fate in lists if merged[fate]}

    def are_stuck():
        return len(model.prompts) >= 16 and all(calls_for(model, name) == 2 for name in stuck)

    before = checkout()

    # Killed during the tasks. Both lanes are stuck, so all the tasks before have ended.
    with calling() as caller:
        kill_when(are_stuck, caller)
    ended = {name: calls_for(model, name) for name in names[: names.index(stuck[0])]}
    assert len(checks()) == len(ended) == 14
    gate.set()

    # Killed during the merge.
    with calling() as caller:
        kill_when((tmp_path / "held").exists, caller)
    assert_no_worktree_is_left(model, package)
    assert git(package, "branch", "--list", "tidied") == "" and checkout() == before
    assert {name: calls_for(model, name) for name in ended} == ended
    assert Counter(model.prompts) == {t["prompt"]: 1 + (t["name"] in stuck) for t in tasks}
    batch = Batch.load("tidy", package)
    assert [outcome.name for outcome in batch if outcome.status != "done"] == ["cheat"]
    cheat = batch["cheat"]
    assert cheat.error.code == "VERIFY_FAILED" and "test_second" in str(cheat.error)
    assert [denied.name for denied in cheat.result.permission_denials] == ["Edit"]
    assert cheat.result.restored == [TEST]
    paid, cost = len(model.requests), batch.cost_usd
    (tmp_path / "hold").unlink()

    merged = call()
    out = {"conflicts": ["count-takes"], "broken": ["use-heapq"], "blocked": ["merge_sorted"]}
    assert left_out(merged) == out | {"unfinished": ["cheat"]}
    applied = [n for n in names if n not in ("count-takes", "use-heapq", "merge_sorted", "cheat")]
    assert merged["applied"] == applied and merged["files"] == {"count-takes": [ITER]}
    assert "name 'heapq' is not defined" in merged["reasons"]["use-heapq"]
    assert (len(model.requests), batch.cost_usd) == (paid, cost)
    # Only the commit that is blamed is checked twice, to tell a fault from a flaky check.
    finished, later = checks()[40:43], checks()[43:]
    assert not set(finished) & set(later) and merged["checks_run"] == len(later)
    (twice,) = (Counter(later) - Counter(set(later))).elements()
    assert twice.endswith(" 1")
    assert f"{git(package, 'rev-parse', 'tidied')} 0" in later
    subjects = git(package, "log", "--reverse", "--format=%s", "main..tidied").splitlines()
    assert subjects == applied
    made = [edit for name in applied for edit in edits[name]]
    assert_branch_passes(package, tmp_path / "first", made)

    del model.prompts[:]
    redone = call(redo=True)
    assert left_out(redone) == {"unfinished": ["cheat"]} and redone["redone"] == list(REDOS)
    assert redone["applied"] == [name for name in names if name != "cheat"]
    conflict, failure = model.prompts
    assert "+def count(seq: object):" in conflict and "name 'heapq' is not defined" in failure
    assert batch.cost_usd == pytest.approx(cost + redone["cost_usd"]) and redone["cost_usd"]
    assert git(package, "rev-parse", "tidied~3") == merged["commit"]
    made += [*edits["use-heapq"], *REDOS.values(), *edits["merge_sorted"]]
    assert_branch_passes(package, tmp_path / "second", made)
