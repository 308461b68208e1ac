"""It knows what changed in a checkout, and can undo it."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import claude_orchestrator as co
from claude_orchestrator import FileChange, run
from claude_orchestrator.workspace import baseline
from claude_orchestrator.workspace.versions import Archive
from claude_orchestrator.workspace.workspace import InPlace
from tests.support import commit_all, files_of, git, let_stamps_age
from tests.workspace.harness import in_place

pytestmark = pytest.mark.wiring


@pytest.fixture
def by_shell(model, repo):
    """The changes of a run in which Claude runs one command."""

    def changes(command, cwd=repo):
        model.when("work").bash(f"set -e; {command}; echo all-ran").reply("ok")
        result = run("work", cwd=cwd, shell=True)
        assert "all-ran" in str(model.requests[-1]["messages"][-1])
        return result.changes

    return changes


def test_only_the_runs_changes_are_listed_in_a_dirty_checkout(repo, by_shell):
    (repo / "old.txt").write_text("a file that will be renamed\n")
    (repo / "doomed.txt").write_text("doomed\n")
    commit_all(repo)
    (repo / "a.txt").write_text("staged\n")
    git(repo, "add", "a.txt")
    (repo / "b.txt").write_text("unstaged\n")
    (repo / "notes.txt").write_text("untracked\n")
    before = files_of(repo)
    changes = by_shell(
        "echo more >> a.txt; rm doomed.txt; git mv old.txt new.txt; mkdir -p d/e; echo x > d/e/f;"
        "git -c user.name=C -c user.email=c@example.com commit -qam 'By shell'"
    )
    assert changes.files == [
        FileChange("a.txt", "modified"),
        FileChange("d/e/f", "added"),
        FileChange("doomed.txt", "deleted"),
        FileChange("new.txt", "renamed", "old.txt"),
    ]
    assert changes.commits == [co.Commit(git(repo, "rev-parse", "HEAD"), "By shell")]
    assert " staged\n+more\n" in changes.diff
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "-q", "--prune=now")
    history = files_of(repo / ".git")
    after = files_of(repo)
    changes.revert()
    changes.revert()
    assert (files_of(repo), files_of(repo / ".git")) == (before, history)
    changes.apply()
    assert files_of(repo) == after


def test_uncommitted_files_of_any_size_and_number_come_back(repo):
    for size in (0, 32 * 1024, 32 * 1024 + 1, 100_000):
        (repo / f"size{size}").write_bytes(os.urandom(size))
    let_stamps_age(repo)
    for count in (0, 600):
        for number in range(count):
            (repo / f"note{number}").write_text(f"{number}\n")
        before = files_of(repo)
        work = in_place(repo, "rm -f note*; for f in size*; do echo more >> $f; done")
        assert (len(work.paths), work.changes.uncovered) == (4 + count, [])
        work.changes.revert()
        assert files_of(repo) == before


def test_nothing_is_written_into_dot_git(model, repo):
    (repo / "a.txt").write_text("dirty\n")
    os.utime(repo / "b.txt")
    before = files_of(repo / ".git")
    model.when("work").write("b.txt", "new").write("c.txt", "new").reply("ok")
    # The CLI's own `git status` would refresh the index.
    result = run("work", cwd=repo, permission_mode="acceptEdits", env={"GIT_OPTIONAL_LOCKS": "0"})
    assert len(result.changes.files) == 2 and result.changes.diff
    assert files_of(repo / ".git") == before


def test_revert_gives_back_bytes_and_modes_that_git_does_not_keep(repo, by_shell):
    git(repo, "config", "filter.rot.clean", "tr a-z n-za-m")
    git(repo, "config", "filter.rot.smudge", "tr a-z n-za-m")
    (repo / ".gitattributes").write_text("* text=auto\n*.rot filter=rot\n")
    contents = {
        "crlf": b"a\r\nb\r\n",
        "private": b"key",
        "binary": bytes(range(256)),
        "x.rot": b"abc",
    }
    for name, content in {**contents, "assumed": b"old"}.items():
        (repo / name).write_bytes(content)
    (repo / "private").chmod(0o600)
    (repo / "link").symlink_to("a.txt")
    commit_all(repo)
    git(repo, "update-index", "--assume-unchanged", "assumed")
    (repo / "assumed").write_bytes(b"new")
    before = files_of(repo)
    changes = by_shell("rm crlf private binary x.rot assumed; ln -sf b.txt link; chmod 755 a.txt")
    assert len(changes.files) == 7
    changes.revert()
    assert files_of(repo) == before


def test_what_was_ignored_at_the_start_is_what_is_left_out(repo, by_shell):
    (repo / ".gitignore").write_text(".env\nbuild/\n*.key\n")
    (repo / ".env").write_text("SECRET=1\n")
    (repo / "my.key").write_text("key\n")
    commit_all(repo)
    changes = by_shell(
        "echo hidden > .gitignore; echo x > hidden; mkdir build; echo > build/x; mv my.key moved"
    )
    assert changes.files == [FileChange(".gitignore", "modified"), FileChange("hidden", "added")]
    assert changes.uncovered == ["moved", "my.key"]
    changes.revert()
    assert (repo / ".env").read_text() == "SECRET=1\n"
    assert (repo / "moved").exists() and not (repo / "hidden").exists()
    assert by_shell("echo SECRET=2 > .env; echo > build/y").uncovered == [".env"]


def test_nested_repositories_are_named_and_left_alone(repo, by_shell):
    (repo / "vendor").mkdir()
    git(repo / "vendor", "init", "-q")
    (repo / "sub").mkdir()
    changes = by_shell(
        "echo x > ../vendor/f; git init -q new; echo x > new/f; echo x > g", repo / "sub"
    )
    assert changes.files == [FileChange("sub/g", "added")]
    assert changes.uncovered == ["sub/new", "vendor"]
    changes.revert()
    assert (repo / "vendor/f").exists() and (repo / "sub/new/f").exists()


def test_a_later_edit_blocks_the_whole_revert(repo, by_shell):
    changes = by_shell("echo x >> a.txt; echo x >> b.txt")
    (repo / "b.txt").write_text("mine\n")
    before = files_of(repo)
    with pytest.raises(co.Conflict, match=r"b\.txt") as raised:
        changes.revert()
    assert (raised.value.paths, files_of(repo)) == (["b.txt"], before)


def test_revert_never_writes_through_a_link(repo, by_shell, tmp_path):
    (repo / "d").mkdir()
    (repo / "d/f").write_text("x")
    changes = by_shell("rm d/f")
    (repo / "d").rmdir()
    (tmp_path / "elsewhere").mkdir()
    (repo / "d").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(co.Conflict):
        changes.revert()
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_a_damaged_copy_stops_the_revert_before_it_starts(model, repo, by_shell):
    changes = by_shell("echo x >> a.txt; echo x >> b.txt")
    blobs = model.home.glob("store/jobs/*/changes/blobs/*")
    next(blob for blob in blobs if blob.read_bytes() == b"two\n").write_bytes(b"tw")
    before = files_of(repo)
    with pytest.raises(co.StoreError, match="damaged"):
        changes.revert()
    assert files_of(repo) == before


def test_a_repository_with_no_commit_and_the_store_inside_it(
    model, tmp_path, by_shell, monkeypatch
):
    root = tmp_path / "fresh"
    root.mkdir()
    git(root, "init", "-q")
    monkeypatch.setenv("CLAUDE_ORCHESTRATOR_HOME", str(root / "store"))
    assert by_shell("echo x > ':odd \"name'", root).files == [FileChange(':odd "name', "added")]


def test_a_repository_deleted_during_the_run_leaves_clean_files_uncovered(model, repo):
    (repo / "b.txt").write_text("dirty\n")
    let_stamps_age(repo)
    model.when("work").write("a.txt", "x").write("b.txt", "x").write("c.txt", "x").reply("ok")
    changes = run("work", cwd=repo, permission_mode="acceptEdits", verify="rm -rf .git").changes
    assert [file.path for file in changes.files] == ["b.txt", "c.txt"]
    assert changes.uncovered == ["a.txt"]


def test_a_file_too_large_to_copy_is_uncovered(repo, by_shell):
    with open(repo / "huge", "wb") as sparse:
        sparse.truncate(baseline.MAX_COPIED_BYTES + 1)
    changes = by_shell("echo x > huge")
    assert (changes.files, changes.uncovered) == ([], ["huge"])


PATHS = st.lists(st.sampled_from(["a", "b", "é x", "-n\n"]), min_size=1, max_size=3).map("/".join)
CONTENTS = st.sampled_from([b"", b"one\n", b"two\n", b"a\r\nb\r\n", b"a\r\nb\n", b"\0\xff"])
EDITS = st.one_of(
    st.tuples(st.just("write"), PATHS, CONTENTS),
    st.tuples(st.just("link"), PATHS, st.sampled_from(["a", "..", "nowhere"])),
    st.tuples(st.just("chmod"), PATHS, st.sampled_from([0o700, 0o755, 0o750])),
    st.tuples(st.sampled_from(["delete", "folder", "stage", "commit"]), PATHS, st.none()),
)


def perform(root, verb, name, argument):
    path = root / name
    if verb == "stage":
        git(root, "add", "-A")
    elif verb == "commit":
        commit_all(root)
    elif verb == "chmod":
        if os.path.realpath(path) == str(path) and path.exists():
            path.chmod(argument)
    else:
        for parent in reversed(Path(name).parents[:-1]):
            if (root / parent).is_symlink() or (root / parent).is_file():
                (root / parent).unlink()
            (root / parent).mkdir(exist_ok=True)
        if path.is_symlink() or (path.is_file() and verb != "write"):
            path.unlink()
        elif path.is_dir():
            shutil.rmtree(path)
        actions = {
            "write": path.write_bytes,
            "link": path.symlink_to,
            "folder": lambda _: path.mkdir(),
        }
        actions.get(verb, lambda _: None)(argument)


@pytest.mark.slow
@settings(max_examples=80)
@given(
    committed=st.lists(EDITS, max_size=6),
    dirty=st.lists(EDITS, max_size=3),
    work=st.lists(EDITS, max_size=6),
)
def test_revert_and_apply_are_exact_for_any_checkout_and_any_edits(committed, dirty, work):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "repo").resolve()
        root.mkdir()
        git(root, "init", "-q")
        (root / ".gitattributes").write_text("* text=auto\n")
        for edit in [*committed, ("commit", "", None), *dirty]:
            perform(root, *edit)
        let_stamps_age(root)
        before = files_of(root)
        archive = Archive(Path(folder, "changes"))
        workspace = InPlace(archive, root)
        workspace.prepare()
        for edit in work:
            perform(root, *edit)
        after = files_of(root)
        workspace.finish()
        changes = co.Changes(archive.folder)
        assert changes.uncovered == []
        changes.revert()
        assert files_of(root) == before
        changes.apply()
        assert files_of(root) == after
