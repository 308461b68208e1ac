"""One task's damaged record, or its run's, takes no other task with it."""

import shutil
import threading

import pytest

import claude_orchestrator as co
from claude_orchestrator import Batch, Task, run_many
from tests.support import assert_no_worktree_is_left, git, job_folder, wait_until

pytestmark = pytest.mark.wiring


@pytest.fixture
def call(model, repo):
    for name in "xy":
        model.when(f"make {name}").write(f"{name}.txt", name).reply("ok")
    tasks = [Task(f"make {name}", name) for name in "xy"]
    options = {"cwd": repo, "name": "n", "permission_mode": "acceptEdits", "progress": False}
    return lambda: run_many(tasks, **options)


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("damage", [cut_in_half, lambda path: path.unlink()])
def test_a_damaged_task_has_failed_and_is_run_again(model, repo, call, damage):
    call()
    path = next(p for p in model.home.glob("store/batches/*/tasks/*") if "make x" in p.read_text())
    damage(path)
    batch = Batch.load("n", repo)
    assert [(outcome.name, outcome.status) for outcome in batch] == [("x", "failed"), ("y", "done")]
    assert batch["x"].error.code == "STORE_DAMAGED" and str(path) in str(batch["x"].error)
    assert "1 done, 1 failed" in repr(batch)
    merged = batch.apply()
    assert (merged.applied, list(merged.damaged)) == (["y"], ["x"])
    assert [(outcome.status, outcome.reused) for outcome in call()] == [
        ("done", False),
        ("done", True),
    ]
    assert model.prompts.count("make y") == 1


@pytest.mark.parametrize("name", ["state.json", "result.json", "changes/manifest.json"])
def test_a_damaged_run_is_named_in_every_summary(repo, tmp_path, call, name):
    batch = call()
    path = job_folder(batch["x"].job_ids[0]) / name
    cut_in_half(path)
    assert [row["error_code"] for row in batch.to_dicts()] == ["STORE_DAMAGED", None]
    assert "STORE_DAMAGED" in batch._repr_html_()
    assert str(path) in batch.report(tmp_path / "report.html").read_text()
    merged = batch.apply()
    assert merged.applied == ["y"] and str(path) in merged.damaged["x"]
    assert isinstance(call()["y"].result, co.RunResult)


@pytest.mark.parametrize("name", ["", "changes"])
def test_a_done_task_whose_run_is_gone_is_not_left_out_unseen(call, name):
    shutil.rmtree(job_folder(call()["x"].job_ids[0]) / name)
    batch = call()
    merged = batch.apply()
    assert merged.applied == ["y"] and batch["x"].branch in merged.damaged["x"]


def test_a_damaged_record_of_the_batch_costs_nothing(model, repo, call):
    call()
    cut_in_half(next(model.home.glob("store/batches/*/batch.json")))
    with pytest.raises(co.StoreError, match=r"batch\.json"):
        Batch.load("n", repo)
    assert [outcome.reused for outcome in call()] == [True, True]


def test_a_discard_that_cannot_be_recorded_deletes_nothing(model, repo, call):
    batch = call()
    cut_in_half(next(model.home.glob("store/batches/*/batch.json")))
    with pytest.raises(co.StoreError, match=r"batch\.json"):
        batch.discard()
    assert batch._repr_html_() is None
    assert call().apply().applied == ["x", "y"]


def test_discarded_work_is_done_again_although_the_batchs_record_is_damaged(model, repo, call):
    call().discard()
    cut_in_half(next(model.home.glob("store/batches/*/batch.json")))
    batch = call()
    assert [outcome.reused for outcome in batch] == [False, False]
    batch.discard()
    assert git(repo, "for-each-ref", "--format=%(refname)") == "refs/heads/main"


@pytest.mark.parametrize("victim", ["job", "notes"])
def test_damage_to_a_running_task_stops_no_other(model, repo, victim):
    release = threading.Event()
    model.when("held").write("x.txt", "x").wait_for(release).reply("ok")
    model.when("next").write("y.txt", "y").reply("ok")
    options = {"permission_mode": "acceptEdits", "concurrency": 1, "progress": False}
    with Batch.start(["held", "next"], cwd=repo, **options) as batch:
        wait_until(lambda: len(model.requests) == 2)
        if victim == "job":
            job_folder(batch[0].job_ids[0]).rename(model.home / "gone")
        else:
            cut_in_half(next(model.home.glob("store/worktrees/*/notes.json")))
            release.set()
        first = "failed" if victim == "job" else "done"
        assert [outcome.status for outcome in batch.wait()] == [first, "done"]
    assert_no_worktree_is_left(model, repo)
    assert git(repo, "show", f"{batch[0].branch}:x.txt") == "x"
    if victim == "job":
        assert batch[0].cost_usd is None, "what it spent is not known, and is not nothing"
