"""One change across twelve repositories, by a script that is killed and run again."""

import json
import signal
import threading
import time

import pytest

import claude_orchestrator as co
from tests.publishing.support import branches
from tests.support import (
    CALL_COST,
    assert_no_worktree_is_left,
    git,
    job_processes,
    python_process,
    sent,
    wait_until,
)

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

SCRIPT = """
    import json, sys, claude_orchestrator as co
    needed = "grep -q lib==1 pins.txt"
    tasks = [
        co.Task(f"Bump lib in {name}.", name, repo=f"acme/{name}", only_if=needed)
        for name in sys.argv[1:]
    ]
    batch = co.run_many(tasks, name="bump", permission_mode="acceptEdits", progress=False)
    batch.publish(repair=2, merge=True, progress=False)
    print(json.dumps(batch.to_dicts()))
"""
# The task's status and error, and its pull request's state, checks, repairs and error.
ENDS = {
    "current": ("skipped", "NOT_NEEDED", None, None, None, None),
    "unrelated": ("skipped", "NOT_NEEDED", None, None, None, None),
    "untouched": ("done", None, None, None, 0, "NOTHING_TO_PUBLISH"),
    "hidden": ("failed", "REPO_PREPARE_FAILED", None, None, None, None),
    "plain": ("done", None, "merged", "passed", 0, None),
    "red-tests": ("done", None, "merged", "passed", 1, None),
    "reviewed": ("done", None, "merged", "passed", 1, None),
    "interrupted": ("done", None, "merged", "passed", 0, None),
    "red-lint": ("done", None, "merged", "passed", 1, None),
    "hopeless": ("done", None, "open", "failed", 2, "CHECKS_FAILED"),
    "shared": ("done", None, "merged", "passed", 1, None),
    "limited": ("done", None, "merged", "passed", 0, None),
}
UNAPPROVED = {"reviewed": ("done", None, "open", "passed", 1, "CHANGES_REQUESTED")}
REPAIRS = {
    "red-tests": [(["the check tests"], "pushed")],
    "reviewed": [(["the review by octo"], "pushed")],
    "red-lint": [(["the check lint"], "pushed")],
    "hopeless": [(["the check tests"], "pushed")] * 2,
    "shared": [(["the check tests"], "pushed")],
}
OPENED = [name for name, end in ENDS.items() if end[2]]
MERGED = [name for name, end in ENDS.items() if end[2] == "merged"]
OUR_REFS = "refs/claude-orchestrator"
PASSED = {"lint": "passed", "tests": "passed"}
# Longer than the 3 s that are waited, at this speed, after a refusal that names no time.
RETRY_AFTER = 4


@pytest.fixture
def remotes(github):
    pins, remotes = {"current": "lib==2\n", "unrelated": "other==1\n"}, {}
    for name in ENDS:
        files = {"pins.txt": pins.get(name, "lib==1\n")}
        access = "none" if name == "hidden" else "write"
        remote = remotes[name] = github.add_repository(f"acme/{name}", files, access=access)
        remote.check("lint", kind="status")
        remote.check("tests", takes=40)
    remotes["red-lint"].check("lint", bump_needs("style.txt"), kind="status")
    for name, path in {
        "red-tests": "port.txt",
        "hopeless": "luck.txt",
        "shared": "ours.txt",
    }.items():
        remotes[name].check("tests", bump_needs(path), takes=40)
    remotes["reviewed"].add_person("octo")
    remotes["reviewed"].on_pull(review)
    return remotes


def bump_needs(path):
    def verdict(files):
        is_bumped = "lib==2" in (files / "pins.txt").read_text()
        return not is_bumped or (files / path).exists() or f"{path} is missing"

    return verdict


def review(pull):
    pull.comment("stranger", "UNTRUSTED comment")
    pull.review("stranger", "changes", "UNTRUSTED review", {"pins.txt": "UNTRUSTED line"})
    pull.review("octo", "changes", "Add a note")


def script_claude(model, may_mend_shared):
    """Returns the model calls that each task is to take, with its repairs."""
    model.when("Bump lib").read("pins.txt").edit("pins.txt", "lib==1", "lib==2").reply("Bumped")
    model.when("Bump lib in untouched.").reply("That pin must stay")
    model.when("port.txt is missing").write("port.txt", "x\n").reply("Mended")
    model.when("style.txt is missing").write("style.txt", "x\n").reply("Mended")
    model.when("Add a note").write("note.txt", "x\n").reply("Added")
    model.when("ours.txt is missing").wait_for(may_mend_shared).write("ours.txt", "x\n").reply("Ok")
    hopeless = model.when("luck.txt is missing")
    hopeless.write("first.txt", "x\n").reply("Tried").write("second.txt", "x\n").reply("Tried")
    return {"untouched": 1} | {name: 3 + 2 * len(REPAIRS.get(name, ())) for name in OPENED}


def limit_once(github, method, pattern):
    """Refuse the next such call. The list gets its time, and that of the one after."""
    times = []

    def refuse():
        times.append(time.monotonic())
        github.rate_limit(retry_after=RETRY_AFTER)

    github.before(method, pattern, refuse)
    github.before(method, pattern, lambda: times.append(time.monotonic()))
    return times


def note_checks_at_merge(github, remotes):
    """The dict gets each head and its checks, as they are when its merge is asked for."""
    noted = {}
    for name, remote in remotes.items():

        def note(name=name, remote=remote):
            noted[name] = remote.pulls[0].head, remote.checks_of(remote.pulls[0].head)

        github.before("PUT", f"{remote.name}/pulls/1/merge", note)
    return noted


def run_until_killed(github, pattern, folder):
    """The script dies as it asks for this pull request, and GitHub never gets that call."""
    has_asked, is_dead = threading.Event(), threading.Event()
    github.before("POST", pattern, lambda: has_asked.set() or (is_dead.wait(200) and False))
    with python_process(SCRIPT, *ENDS, cwd=folder) as caller:
        wait_until(lambda: has_asked.is_set() or caller.poll() is not None, 200)
    assert caller.returncode == -signal.SIGKILL
    wait_until(lambda: not job_processes())
    is_dead.set()


def rows_of(caller):
    printed = caller.stdout.read()
    assert caller.wait() == 0
    return {row["name"]: row for row in json.loads(printed)}


def ends_of(rows):
    columns = ("status", "error_code", "pull_state", "pull_checks", "pull_repairs")
    return {
        name: (*map(row.get, columns), row["pull_error"] and row["pull_error"].partition(":")[0])
        for name, row in rows.items()
    }


def test_a_campaign_ends_the_same_for_a_kill_rate_limits_and_people(
    model, github, remotes, tmp_path
):
    may_mend_shared = threading.Event()
    calls = script_claude(model, may_mend_shared)
    at_merge = note_checks_at_merge(github, remotes)
    interrupted, shared = remotes["interrupted"], remotes["shared"]

    run_until_killed(github, "acme/interrupted/pulls$", tmp_path)
    assert [name for name in ENDS if remotes[name].pulls] == ["plain", "red-tests", "reviewed"]
    (branch,) = set(branches(interrupted)) - {"main"}
    pushed = interrupted.tip(branch)

    theirs = {"interrupted": interrupted.commit("main", {"theirs.txt": "x\n"})}
    limits = [
        limit_once(github, "POST", "acme/limited/pulls$"),
        limit_once(github, "GET", "acme/limited/commits/.*/check-runs"),
    ]
    with python_process(SCRIPT, *ENDS, cwd=tmp_path) as caller:
        wait_until(lambda: "ours.txt is" in str(model.prompts) or caller.poll() is not None, 200)
        theirs["shared"] = shared.commit(shared.pulls[0].branch, {"theirs.txt": "x\n"})
        may_mend_shared.set()
        assert ends_of(rows_of(caller)) == ENDS | UNAPPROVED

    remotes["reviewed"].pulls[0].review("octo", "approve")
    with python_process(SCRIPT, *ENDS, cwd=tmp_path) as caller:
        rows = rows_of(caller)
    assert ends_of(rows) == ENDS

    # Nothing is doubled.
    assert [pull.repo for pull in github.pulls] == [f"acme/{name}" for name in OPENED]
    for name, remote in remotes.items():
        assert set(branches(remote)) == {"main", *(pull.branch for pull in remote.pulls)}
        assert rows[name]["pull_request"] == next((pull.url for pull in remote.pulls), None)
    assert interrupted.pulls[0].merged_head == pushed

    # Nothing is paid for twice.
    batch = co.Batch.load("bump", tmp_path)
    bumps = [prompt for prompt in model.prompts if prompt.startswith("Bump")]
    assert sorted(bumps) == sorted(f"Bump lib in {name}." for name in calls)
    assert len(model.requests) == sum(calls.values())
    assert {name: row["cost_usd"] for name, row in rows.items() if row["cost_usd"]} == (
        pytest.approx({name: count * CALL_COST for name, count in calls.items()})
    )
    assert batch.cost_usd == pytest.approx(len(model.requests) * CALL_COST)
    for name in OPENED:
        rounds = batch[name].pull_request.rounds
        assert [(r.reasons, r.status) for r in rounds] == REPAIRS.get(name, [])

    # Only what had passed is merged, with all that people had pushed.
    assert at_merge == {name: (remotes[name].pulls[0].merged_head, PASSED) for name in MERGED}
    assert {remotes[name].read("pins.txt") for name in MERGED} == {"lib==2\n"}
    assert remotes["hopeless"].read("pins.txt") == "lib==1\n"
    assert rows["hopeless"]["pull_failed_checks"] == "tests"
    assert remotes["reviewed"].read("note.txt") == "x\n"
    for name, commit in theirs.items():
        git(remotes[name].path, "merge-base", "--is-ancestor", commit, "main")
        assert remotes[name].read("theirs.txt") == "x\n"

    assert "Add a note" in sent(model) and "UNTRUSTED" not in sent(model)

    # After a refusal, the next call is the same one. A slow machine only makes its wait longer.
    requests = github.requests
    refused = [place for place, (_, _, status) in enumerate(requests) if status == 403]
    assert len(refused) == 2
    assert [requests[place + 1][:2] for place in refused] == [requests[p][:2] for p in refused]
    assert min(again - first for first, again in limits) >= RETRY_AFTER

    assert job_processes() == []
    clones = [model.home / "store/clones/github.com/acme" / n for n in ENDS if n != "hidden"]
    for clone in clones:
        assert_no_worktree_is_left(model, clone)
        # Until it is discarded, the batch has a ref that keeps its base, the first commit.
        kept = git(clone, "for-each-ref", "--format=%(subject)", OUR_REFS)
        assert kept == "Start"
    batch.discard()
    for clone in clones:
        left = git(clone, "for-each-ref", "--format=%(refname)", "refs/heads", OUR_REFS)
        assert left == "refs/heads/main"
