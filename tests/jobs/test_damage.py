"""A damaged record is an error that names its job and file, and spoils nothing else."""

import json

import pytest

import claude_orchestrator as co
from tests.support import format_1_store, job_folder

ODD_VALUES = [None, "text", -1, 1e300, [[]], {"code": 1}]


@pytest.fixture
def jobs(repo, tmp_path, monkeypatch):
    return format_1_store(repo, tmp_path, monkeypatch)


def damaged_forms(content):
    yield from (b"", content[: len(content) // 2], b"[" * 100_000)
    data = json.loads(content)
    for key in data.keys() - {"format"}:
        yield json.dumps({k: v for k, v in data.items() if k != key}).encode()
        yield from (json.dumps({**data, key: value}).encode() for value in ODD_VALUES)


def read_whole(job):
    for name in dir(job):
        if isinstance(getattr(type(job), name, None), property):
            getattr(job, name)
    if isinstance(job, co.LocalRun) and job.result.changes:
        repr(job.result.changes), job.result.changes.commits


@pytest.mark.parametrize(
    ("number", "name"),
    [
        *((1, name) for name in ("state", "spec", "result", "changes/manifest")),
        *((3, name) for name in ("state", "spec")),
        *((4, name) for name in ("state", "spec", "output")),
        *((5, name) for name in ("spec", "cli")),
    ],
)
def test_any_damage_is_harmless_or_is_named(jobs, number, name):
    job_id = jobs[number].job_id
    path = job_folder(job_id) / f"{name}.json"
    handle, named = co.Job.attach(job_id), 0
    read_whole(handle)
    for content in damaged_forms(path.read_bytes()):
        path.write_bytes(content)
        assert job_id in repr(handle) or number == 5
        assert len(co.list_jobs()) == len(jobs)
        try:
            read_whole(co.Job.attach(job_id))
        except co.StoreError as error:
            assert error.code == "STORE_DAMAGED" and str(path) in str(error)
            named += 1
    assert named >= 3


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize("number", [float("nan"), float("inf"), 10**400])
def test_a_number_that_cannot_be_calculated_with_is_damage(jobs, number):
    change(job_folder(jobs[1].job_id) / "result.json", duration=number)
    with pytest.raises(co.StoreError, match="duration is no finite number"):
        co.LocalRun.attach(jobs[1].job_id).wait()


def test_a_stored_value_of_any_depth_can_be_shown(jobs):
    deep = json.loads("[" * 600 + "]" * 600)
    change(job_folder(jobs[2].job_id) / "result.json", output=deep, metadata={"deep": deep})
    result = co.LocalRun.attach(jobs[2].job_id).result
    assert "deeply" in result._repr_html_() and json.dumps(result.to_dict())


@pytest.mark.parametrize(
    "edit",
    [
        *(
            [path, None, [0o40755, ""]]
            for path in ("../out", "a/../..", "/out", "", "\0", "\ud800")
        ),
        *(["new", None, version] for version in ([-1, ""], [2**63, ""], [0o100644, "../lock"])),
    ],
)
def test_a_manifest_names_only_files_of_its_checkout(repo, jobs, edit):
    changes = co.LocalRun.attach(jobs[1].job_id).result.changes
    change(job_folder(jobs[1].job_id) / "changes/manifest.json", edits=[edit])
    with pytest.raises(co.StoreError, match=r"manifest\.json"):
        changes.apply()


@pytest.mark.parametrize("text", ["\0", "\ud800"])
def test_a_path_that_no_file_can_have_is_damage(jobs, text):
    change(job_folder(jobs[5].job_id) / "spec.json", cache=text)
    with pytest.raises(co.StoreError, match="cache is no path"):
        read_whole(co.CloudSession.attach(jobs[5].job_id))


def test_a_denial_that_is_no_call_is_damage(jobs):
    (path,) = job_folder(jobs[3].job_id).glob("requests/*/request.json")
    change(path, denials=[{"name": "Write"}])
    with pytest.raises(co.StoreError, match=r"request\.json"):
        co.Session.attach(jobs[3].job_id).last_request.wait()


def test_a_task_whose_run_has_no_job_id_is_damaged(repo, jobs, tmp_path):
    (path,) = tmp_path.glob("store/batches/*/tasks/*")
    change(path, legs=[{"job_id": "text", "lane": 0, "share": None, "started_at": 1}])
    assert co.Batch.load("batch", repo)[0].error.code == "STORE_DAMAGED"


@pytest.mark.parametrize("content", [b"", b"other bytes"])
def test_a_damaged_copy_of_a_file_is_never_shown_or_written(repo, jobs, content):
    changes = co.LocalRun.attach(jobs[1].job_id).result.changes
    (repo / "a.txt").write_text("edited\n")
    for blob in job_folder(jobs[1].job_id).glob("changes/blobs/*"):
        whole = blob.read_bytes()
        blob.write_bytes(content)
        for name in ("patch", "diff"):
            with pytest.raises(co.StoreError, match=blob.name):
                getattr(changes, name)
        blob.write_bytes(whole)
    for blob in job_folder(jobs[1].job_id).glob("changes/blobs/*"):
        blob.write_bytes(content)
    with pytest.raises(co.StoreError):
        changes.revert()
    assert (repo / "a.txt").read_text() == "edited\n"


@pytest.mark.parametrize("limit", [-1, float("nan"), None, "7"])
@pytest.mark.parametrize("name", ["max_age_days", "max_bytes"])
def test_a_senseless_limit_prunes_nothing(jobs, name, limit):
    with pytest.raises(co.InvalidInput, match=name):
        co.prune_jobs(**{name: limit})
    assert len(co.list_jobs()) == len(jobs)
