"""Repositories as people really have them."""

import pytest

import claude_orchestrator as co
from claude_orchestrator.workspace.bundles import make_bundle, mirror_bundle
from tests.support import files_of, git
from tests.workspace.harness import Work, committed, in_place, isolated, sh

pytestmark = pytest.mark.wiring

ALLOW = "git -c protocol.file.allow=always"
COMMIT = "git add -A; git commit -qm More"


@pytest.fixture
def sparse(repo):
    sh(repo, f"mkdir app lib; git mv a.txt app; git mv b.txt lib; {COMMIT}")
    git(repo, "sparse-checkout", "set", "app")
    return repo


@pytest.fixture
def with_submodule(repo):
    sh(repo.parent, "git clone -q repo upstream; cd upstream; git commit --allow-empty -m Newer")
    sh(repo, f"{ALLOW} submodule add ../upstream lib; git config submodule.recurse true; {COMMIT}")
    return repo


@pytest.mark.parametrize(
    ("setting", "command", "changed"),
    [
        ("core.ignoreStat true", "echo x >> a.txt; echo x > c.txt", ["M a.txt", "A c.txt"]),
        ("core.ignoreCase true", "git mv a.txt A.txt", ["A A.txt", "D a.txt"]),
        ("core.ignoreCase true", "echo x > A.txt", ["A A.txt"]),
        ("core.fileMode false", "git update-index --chmod=+x a.txt", ["M a.txt"]),
        ("core.autocrlf true; git config core.safecrlf true", "echo x > c.txt", ["A c.txt"]),
        ("status.showUntrackedFiles no", "echo x > c.txt", ["A c.txt"]),
        ("protocol.file.allow never", "echo x > c.txt", ["A c.txt"]),
        ("commit.gpgSign true", "echo x > c.txt", ["A c.txt"]),
    ],
)
def test_a_setting_hides_no_work(repo, setting, command, changed):
    sh(repo, f"git config {setting}")
    assert committed(repo, isolated(repo, command).branch) == changed


@pytest.mark.parametrize("name", ["LITERAL_PATHSPECS", "ICASE_PATHSPECS", "NAMESPACE", "DIR"])
def test_the_callers_variables_do_not_bend_git(repo, monkeypatch, name):
    before = files_of(repo)
    monkeypatch.setenv(f"GIT_{name}", "1")
    for work in (isolated, in_place):
        changes = work(repo, "echo x >> a.txt; echo x > c.txt").changes
        assert [file.path for file in changes.files] == ["a.txt", "c.txt"] and changes.diff
        changes.apply()
        changes.revert()
        assert files_of(repo) == before


@pytest.mark.parametrize("index", ["--no-sparse-index", "--sparse-index"])
@pytest.mark.parametrize("reach", ["git sparse-checkout set lib", "mkdir lib"])
def test_a_sparse_checkout_deletes_nothing_that_it_leaves_out(sparse, index, reach):
    git(sparse, "sparse-checkout", "reapply", index)
    work = isolated(sparse, f"test ! -e lib; {reach}; echo x > lib/b.txt; mkdir new; echo > new/c")
    assert committed(sparse, work.branch) == ["M lib/b.txt", "A new/c"]
    assert git(sparse, "sparse-checkout", "list") == "app"
    with pytest.raises(co.Conflict, match=r"sparse set leaves out 'lib/b\.txt'"):
        work.changes.apply()
    git(sparse, "sparse-checkout", "add", "lib")
    work.changes.apply()
    assert (sparse / "lib/b.txt").read_text() == "x\n"


@pytest.mark.parametrize("attribute", ["text", "filter=upper"])
def test_a_file_that_git_sees_as_edited_from_the_start_is_not_the_work(repo, attribute):
    sh(repo, f"printf 'a\\r\\n' > x; {COMMIT}; git config filter.upper.clean 'tr a-z A-Z'")
    sh(repo, f"echo 'x {attribute}' > .gitattributes; git add .gitattributes; git commit -m Late")
    assert isolated(repo, "git status", base="main").branch is None


def test_a_branch_in_the_way_of_ours_gives_it_another_name(repo):
    late = Work(repo)
    git(repo, "branch", "claude-run")
    for work in (late.finish("echo x > c.txt"), isolated(repo, "echo x > c.txt")):
        assert committed(repo, work.branch) == ["A c.txt"]
        assert isolated(repo, "rm a.txt", after=work).branch == work.branch


@pytest.mark.parametrize(("where", "base"), [(".", "main"), (".", None), ("main", None)])
def test_a_bare_repository_with_linked_worktrees(repo, tmp_path, where, base):
    sh(tmp_path, "mkdir top; cd top; git clone --bare ../repo .bare; echo 'gitdir: ./.bare' > .git")
    git(tmp_path / "top", "worktree", "add", "main")
    work = isolated(tmp_path / "top" / where, "git status; echo x > c.txt", base=base)
    assert committed(tmp_path / "top", work.branch) == ["A c.txt"]
    if where == "main":
        work.changes.apply()
        assert (tmp_path / "top/main/c.txt").exists()
    else:
        with pytest.raises(co.GitError, match="bare repository"):
            work.changes.apply()


@pytest.mark.parametrize(
    "flags", ["--depth=1", "--filter=blob:none --sparse", "--filter=tree:0", "-s"]
)
def test_a_clone_that_lacks_objects(repo, tmp_path, flags):
    sh(repo, f"git config uploadpack.allowFilter true; mkdir d; echo 2 | tee d/f > a.txt; {COMMIT}")
    git(tmp_path, "clone", *flags.split(), str(repo) if flags == "-s" else f"file://{repo}", "part")
    older = "" if "depth" in flags else "git show HEAD~:a.txt >> c.txt"
    work = isolated(tmp_path / "part", f"git log; echo x > c.txt; echo 3 >> a.txt; {older}")
    assert committed(tmp_path / "part", work.branch) == ["M a.txt", "A c.txt"]
    assert git(tmp_path / "part", "fsck", "--no-dangling") == ""


@pytest.mark.parametrize(
    ("flags", "command", "is_merged"),
    [
        ("--depth=1", "git fetch --depth=1; git reset --hard origin/main", False),
        ("--depth=1", "git pull --ff-only origin main", True),
        ("--filter=blob:none", "git pull --ff-only origin main", True),
        ("", "git pull --ff-only $(git remote get-url origin) main", True),
    ],
)
def test_a_job_that_pulls_leaves_the_repository_sound(repo, tmp_path, flags, command, is_merged):
    sh(
        repo,
        "git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true",
    )
    git(tmp_path, "clone", *flags.split(), f"file://{repo}", clone := tmp_path / "clone")
    sh(repo, f"for n in 1 2 3; do echo $n > a.txt; {COMMIT}; done")
    work = isolated(clone, f"{command}; echo x > c.txt")
    assert committed(clone, work.branch) == ["M a.txt", "A c.txt"]
    history = sh(clone, f"git fsck; git gc -q; git rev-list {work.branch}")
    assert (git(repo, "rev-parse", "main") in history) == is_merged


def test_odd_refs_are_no_obstacle(repo):
    sh(repo, "git tag -am One v1; git update-ref refs/remotes/origin/tags/v1 v1")
    work = Work(repo)
    git(repo, "fsck")
    (repo / ".git/refs/remotes/origin/stale").write_text("1" * 40 + "\n")
    for done in (work.finish("echo x > c.txt"), isolated(repo, "git log --all; echo x > c.txt")):
        assert committed(repo, done.branch) == ["A c.txt"]


def test_a_repository_with_sha_256_and_an_awkward_path(tmp_path):
    root = tmp_path / 'a "b\\ #é:'
    git(tmp_path, "init", "--object-format=sha256", "-b", "main", root.name)
    work = isolated(root, "echo x > c.txt")
    assert work.changes.diff and git(root, "show", f"{work.branch}:c.txt") == "x"
    mirror_bundle(tmp_path / "worker", make_bundle(root, f"refs/heads/{work.branch}"))
    assert git(tmp_path / "worker", "show", f"{work.branch}:c.txt") == "x"


def test_a_filter_finds_its_key_in_the_git_directory(repo):
    sh(repo, "mkdir .git/crypt; echo n-za-m > .git/crypt/key; echo 's filter=c' > .gitattributes")
    for side in ("clean", "smudge"):
        rotate = 'key=$(cat "$(git rev-parse --git-dir)/crypt/key") && tr a-z $key'
        git(repo, "config", f"filter.c.{side}", rotate)
    sh(repo, f"git config filter.c.required true; echo plain > s; {COMMIT}")
    work = isolated(repo, "grep plain s; echo more >> s")
    assert git(repo, "show", f"{work.branch}:s") == "cynva\nzber"
    work.changes.apply()
    assert (repo / "s").read_text() == "plain\nmore\n"


@pytest.mark.system
@pytest.mark.parametrize(
    ("setup", "stored"),
    [
        ("git lfs install --local; git lfs track '*.bin'", b"version https://git-lfs"),
        ("git-crypt init; echo '*.bin filter=git-crypt' > .gitattributes", b"\0GITCRYPT"),
    ],
)
def test_git_lfs_and_git_crypt(repo, setup, stored):
    sh(repo, f"{setup}; echo old > x.bin; {COMMIT}")
    work = isolated(repo, "grep old x.bin; echo more >> x.bin; echo new > y.bin")
    assert committed(repo, work.branch) == ["M x.bin", "A y.bin"]
    sh(repo, f"git cat-file blob {work.branch}:y.bin > ../blob")
    assert (repo.parent / "blob").read_bytes().startswith(stored)
    work.changes.apply()
    assert sh(repo, "cat *.bin") == "old\nmore\nnew"
    work.changes.revert()
    assert sh(repo, f"git switch -q {work.branch}; cat *.bin") == "old\nmore\nnew"
    bundle = isolated(repo, "echo stashed > x.bin; git stash").kept / "uncovered.bundle"
    sh(repo, f"git fetch '{bundle}' refs/stashes/0; git stash apply FETCH_HEAD")
    assert (repo / "x.bin").read_text() == "stashed\n"


def test_a_file_in_an_empty_submodule_is_named_and_kept(with_submodule):
    work = isolated(with_submodule, "echo x > lib/new.txt")
    assert (work.branch, work.changes.uncovered) == (None, ["lib/new.txt"])
    assert (work.kept / "uncovered/lib/new.txt").read_text() == "x\n"


def test_a_submodule_may_become_a_plain_folder(with_submodule):
    work = isolated(with_submodule, "git rm lib; mkdir -p lib; echo x > lib/new.txt")
    assert committed(with_submodule, work.branch) == ["M .gitmodules", "D lib", "A lib/new.txt"]


def test_a_commit_in_a_submodule_is_pointed_at_and_kept(with_submodule):
    before = files_of(with_submodule / ".git/modules")
    fill = f"{ALLOW} submodule update --init"
    work = isolated(with_submodule, f"{fill}; cd lib; echo x > new; {COMMIT}")
    pointer = git(with_submodule, "rev-parse", f"{work.branch}:lib")
    assert work.changes.uncovered == ["lib"] and files_of(with_submodule / ".git/modules") == before
    assert git(work.kept / "uncovered/lib", "show", f"{pointer}:new") == "x"


def test_the_pointer_of_a_submodule_that_setup_filled_moves(model, with_submodule):
    model.when("work").bash("git -C lib checkout -q HEAD~; git add lib").reply("ok")
    setup = f"{ALLOW} submodule update --init"
    branch = co.run("work", cwd=with_submodule, worktree=True, shell=True, setup=setup).branch
    older = git(with_submodule / "lib", "rev-parse", "HEAD~")
    assert git(with_submodule, "rev-parse", f"{branch}:lib") == older


def test_a_run_inside_a_submodule(with_submodule):
    work = isolated(with_submodule / "lib", "git sparse-checkout set d; git status; echo x > c.txt")
    assert committed(with_submodule / "lib", work.branch, "HEAD") == ["A c.txt"]
    assert git(with_submodule, "status", "--short") == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_included_files_and_clones_come_along_and_their_edits_are_named(repo, encoding):
    sh(repo, f"printf 'conf/\\nvendor/\\n' > .gitignore; {COMMIT}; git clone -q . vendor/dep")
    sh(repo, "mkdir conf; echo 1 | tee conf/local.ini conf/other.ini vendor/plain")
    (repo / ".worktreeinclude").write_bytes("# Mine\r\nconf/\r\n\r\nvendor/ \r\n".encode(encoding))
    reading = "cat vendor/plain vendor/dep/a.txt > seen; git -C vendor/dep log --format=%s >> seen"
    work = isolated(repo, f"{reading}; echo 2 > conf/local.ini")
    assert git(repo, "show", f"{work.branch}:seen") == "1\none\nMore\nStart"
    assert work.changes.uncovered == ["conf/local.ini"]
    assert (work.kept / "uncovered/conf/local.ini").read_text() == "2\n"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("conf/\n".encode("utf-16-le"), "Line 1 .* as UTF-8"),
        (b"# Mine\n" + "conf/\r\n".encode("utf-16-le"), "Line 2 .* as UTF-8"),
        ("# é\ncafé/\n".encode("cp1252"), "Line 2 .* as UTF-8"),
        (b"# a\\b\n\\#a\nconf\\local.ini\n", "Line 3 .* with /"),
    ],
)
def test_a_list_of_included_files_that_would_be_misread_is_refused(model, repo, content, said):
    (repo / ".worktreeinclude").write_bytes(content)
    with pytest.raises(co.InvalidInput, match=said):
        co.run("work", cwd=repo, worktree=True)
    assert (model.requests, list(model.home.glob("store/worktrees/*"))) == ([], [])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("git config core.repositoryFormatVersion 7", "version"),
        ("echo junk > .git/index", "index"),
        ("git rev-parse HEAD:a.txt | sed 's,^..,.git/objects/&/,' | xargs rm; rm a.txt", "a.txt"),
        ("echo '[broken' >> .git/config", "config"),
    ],
)
def test_a_repository_that_git_cannot_work_in_is_refused(model, repo, damage, cause):
    sh(repo, damage)
    base = {"base": "main"} if cause == "a.txt" else {}
    with pytest.raises(co.GitError, match=cause):
        co.run("work", cwd=repo, worktree=True, **base)
    assert (model.requests, list(model.home.glob("store/worktrees/*"))) == ([], [])
