"""A folder may be a mount whose server has gone, as sshfs leaves one."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import commit_all

# It runs in a mount namespace of its own. Once FUSE's descriptor is closed, even lstat fails.
SCRIPT = """
import ctypes, json, os, sys
from pathlib import Path
from claude_orchestrator.workspace.changes import Changes
from claude_orchestrator.workspace.versions import Archive
from claude_orchestrator.workspace.workspace import InPlace

def lose_mount():
    server = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={server},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"gone", b"data", b"fuse", 0, options) == 0
    os.close(server)

workspace = InPlace(Archive(folder := Path(sys.argv[1])), Path.cwd())
steps = [workspace.prepare, lose_mount]
for step in steps if sys.argv[2] == "during" else reversed(steps):
    step()
Path("a.txt").write_text("edited")
workspace.finish()
print(json.dumps(Changes(folder).to_dict()))
"""

pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(not os.access("/dev/fuse", os.W_OK), reason="It needs Linux's FUSE."),
]


def changes_with_dead_mount(repo, when):
    (repo / "data").mkdir()
    argv = ["unshare", "-Urm", sys.executable, "-c", SCRIPT, repo.parent / "changes", when]
    return json.loads(subprocess.run(argv, cwd=repo, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("when", ["before", "during"])
def test_an_ignored_one_hides_no_change_to_the_files_beside_it(repo, when):
    (repo / ".gitignore").write_text("data/\n")
    commit_all(repo)
    files = changes_with_dead_mount(repo, when)["files"]
    assert [(file["path"], file["status"]) for file in files] == [("a.txt", "modified")]


@pytest.mark.parametrize("when", ["before", "during"])
def test_any_other_leaves_its_folder_uncovered_and_no_file_deleted(repo, when):
    changes = changes_with_dead_mount(repo, when)
    assert (changes["files"], changes["uncovered"]) == ([], ["."])
