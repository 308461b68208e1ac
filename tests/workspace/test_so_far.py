"""Reading the changes of a job that still runs."""

import gc

import pytest

import claude_orchestrator as co
from tests.support import job_folder, put, wait_until

pytestmark = pytest.mark.slow

CHURN = """
echo 1 > .env; echo kept > kept.txt; touch {started}
while [ -e {started} ]; do
    mkdir d; for n in 1 2 3 4 5 6; do seq 5000 > d/$n; done; : > a.txt; seq 9000 > a.txt; rm -r d
done
"""


@pytest.mark.parametrize("worktree", [False, True])
def test_changes_are_read_while_files_come_and_go_and_as_the_job_ends(
    model, repo, tmp_path, worktree
):
    started = tmp_path / "started"
    put(repo, {".git/info/exclude": ".env\n", "churn.sh": CHURN.format(started=started)})
    model.when().bash("sh churn.sh").reply("Done")
    job = co.LocalRun.start("Go", cwd=repo, shell=True, worktree=worktree, track=[".env"])
    assert job.changes_so_far().root == repo

    def steady_files():
        return {file.path for file in job.changes_so_far().files} & {".env", "kept.txt", "b.txt"}

    wait_until(started.exists)
    for _ in range(20):
        assert steady_files() == {".env", "kept.txt"}
    with pytest.raises(co.Busy):
        job.changes_so_far().apply()
    started.unlink()
    while not job.ended:
        assert steady_files() == {".env", "kept.txt"}
    assert [file.path for file in job.wait().changes.files] == [".env", "a.txt", "kept.txt"]
    assert job.changes_so_far().diff == job.result.changes.diff
    gc.collect()
    assert list(job_folder(job.job_id).glob("so-far-*")) == []


def test_a_turn_has_its_own_changes_and_a_plain_folder_none(model, repo, tmp_path):
    model.when("One").write("1.txt", "1").reply("Done")
    model.when("Two").write("2.txt", "2").sleep(600)
    with co.Conversation.start(cwd=repo, worktree=True, permission_mode="acceptEdits") as chat:
        chat.ask("One")
        turn = chat.submit("Two")
        wait_until((chat.cwd / "2.txt").exists)
        changes = turn.changes_so_far()
        assert (changes.root, [file.path for file in changes.files]) == (repo, ["2.txt"])
    with co.LocalRun.start("Two", cwd=tmp_path) as job:
        assert job.changes_so_far() is None
