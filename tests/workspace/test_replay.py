"""Replaying changes with no checkout gives what `git cherry-pick` gives."""

import shutil
import subprocess

import pytest

from claude_orchestrator.workspace.git import Git
from claude_orchestrator.workspace.replay import Change, Replayer
from tests.support import commit_all, git

LINES = "".join(f"line {n}\n" for n in range(20))
EDITS = {
    "top": "sed -i 1s/line/top/ long",
    "top too": "sed -i 1s/line/other/ long",
    "end": "sed -i 20s/line/end/ long",
    "middle": "sed -i 10s/line/middle/ long",
    "no text": "echo 'long -merge' > .gitattributes",
    "shared union": "echo 'long merge=union' > .gitattributes",
    "union": "echo 'long merge=union' > .git/info/attributes; echo x > new",
    "rename": "mv long moved",
    "rename too": "mv long elsewhere",
    "delete": "rm long",
    "mode": "chmod +x long",
    "file": "echo x > new",
    "folder": "mkdir new && echo x > new/inner",
    "folder to link": "rm -r dir && ln -s long dir",
    "file to folder": "rm a.txt && mkdir a.txt && echo x > a.txt/inner",
    "into folder": "echo y > dir/more",
    "odd names": r"""for n in '"q' $'a\nb' 'c\d' ' é ' $'\xff' Case case; do echo x > "$n"; done""",
}
ORDERS = [
    ["top", "end", "top too", "mode", "rename", "rename too", "odd names", "file to folder"],
    ["rename", "top", "delete", "file", "folder", "into folder", "folder to link", "top"],
    ["top", "end", "middle", "end", "top too"],
    ["top", "no text", "end"],
    ["shared union", "top", "top too"],
    ["union", "top", "top too", "end"],
    ["delete", "end", "folder", "file", "folder to link", "into folder"],
]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_each_commit_has_the_files_of_a_cherry_pick(tmp_path, order, hashing):
    git(tmp_path, "init", "-q", f"--object-format={hashing}", repo := tmp_path / "repo")
    (repo / "a.txt").write_text("one")
    (repo / "long").write_text(LINES)
    (repo / "dir").mkdir()
    (repo / "dir/one").write_text("one")
    commit_all(repo)
    base, changes = git(repo, "rev-parse", "HEAD"), []
    for name in order:
        git(repo, "checkout", "-q", "--detach", base)
        subprocess.run(["bash", "-c", EDITS[name]], cwd=repo, check=True)
        commit_all(repo, name)
        changes.append(Change(old=base, new=git(repo, "rev-parse", "HEAD"), message=f"{name}\n\nx"))
    git(repo, "checkout", "-q", "--detach", base)
    picked, expected = shutil.copytree(repo, tmp_path / "picked", symlinks=True), []
    for change in changes:
        pick = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", "cherry-pick"]
        if subprocess.run([*pick, change.new], cwd=picked, capture_output=True).returncode:
            expected.append("conflict" if git(picked, "ls-files", "--unmerged") else "nothing")
            git(picked, "reset", "-q", "--hard")
        else:
            expected.append(git(picked, "rev-parse", "HEAD^{tree}"))

    def replayed():
        replay = Replayer(Git(repo), "refs/held", changes).on(base)
        return [replay.add(change) for change in changes], replay.commits()

    added, commits = replayed()
    trees = iter(git(repo, "rev-parse", *(f"{commit}^{{tree}}" for commit in commits)).split())
    assert expected == [
        next(trees) if has_commit else "conflict" if conflicts else "nothing"
        for has_commit, conflicts in added
    ]
    assert replayed() == (added, commits)
    assert git(repo, "log", "-1", "--format=%B", commits[0]) == f"{order[0]}\n\nx"
    assert git(repo, "status", "--short") == git(repo, "fsck", "--no-dangling") == ""
