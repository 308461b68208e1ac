"""One task's damaged record, or its run's, takes no other task with it."""

import pytest

import claude_orchestrator as co
from claude_orchestrator import Batch, Task, run_many
from tests.support import job_folder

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
    assert "1 done, 1 failed" in repr(batch) and batch.apply().applied == ["y"]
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
