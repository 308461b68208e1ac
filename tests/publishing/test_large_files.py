"""Publishing files that Git LFS stores. The stand-in has no LFS server, so a folder serves."""

import shutil

import pytest

import claude_orchestrator as co
from tests.publishing.support import REPAIR, all_objects, branches, needs, work
from tests.support import commit_all, git, put

pytestmark = pytest.mark.system


@pytest.fixture
def storage(checkout, tmp_path):
    """Where the large files go. The repository has one already."""
    git(tmp_path, "init", "-q", "--bare", "storage.git")
    git(tmp_path, "config", "--global", "lfs.url", (tmp_path / "storage.git").as_uri())
    git(checkout, "lfs", "install")
    git(checkout, "lfs", "track", "*.bin")
    put(checkout, {"old.bin": "LARGE old\n"})
    commit_all(checkout)
    git(checkout, "push", "-q")
    return tmp_path / "storage.git"


def large_files(remote, branch, folder):
    """As someone else gets them."""
    git(folder.parent, "clone", "-q", "--branch", branch, remote.url, folder)
    return {path.name: path.read_text() for path in folder.glob("*.bin")}


@pytest.mark.parametrize("place", ["cwd", "repo"])
def test_a_new_large_file_arrives(model, remote, checkout, storage, tmp_path, place):
    cwd = checkout if place == "cwd" else None
    pull = work(model, cwd, "new.bin", "LARGE new\n", verify="grep -q LARGE old.bin").publish()
    assert remote.read("new.bin", pull.branch).startswith("version https://git-lfs")
    assert b"LARGE" not in all_objects(remote)
    assert large_files(remote, pull.branch, tmp_path / "theirs") == {
        "old.bin": "LARGE old\n",
        "new.bin": "LARGE new\n",
    }


def test_that_of_a_repair_arrives(model, remote, storage, tmp_path):
    remote.check("tests", needs("fix.bin"))
    model.when(REPAIR).write("fix.bin", "LARGE fix\n").reply("Mended")
    assert work(model).publish(repair=1, merge=True).state == "merged"
    assert b"LARGE" not in all_objects(remote)
    assert large_files(remote, "main", tmp_path / "theirs")["fix.bin"] == "LARGE fix\n"


def test_no_pointer_is_pushed_without_its_file(model, remote, checkout, storage):
    result = work(model, checkout, "new.bin", "LARGE new\n")
    shutil.rmtree(storage)
    with pytest.raises(co.GitError, match="`git lfs push` failed"):
        result.publish()
    assert branches(remote) == ["main"]
