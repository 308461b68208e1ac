"""Going back: the files, the branch and Claude's memory, all or nothing."""

import threading

import pytest

import claude_orchestrator as co
from tests.support import commit_all, files_of, git, job_folder, last_sent, marks, put, wait_until

pytestmark = pytest.mark.wiring
WRITES = {"permission_mode": "acceptEdits", "shell": True}
COMMIT = "git -c user.name=C -c user.email=c@example.com commit -q"


def remembered(model):
    return marks(model.requests[-1]["messages"])


@pytest.mark.contract
@pytest.mark.parametrize("worktree", [False, True])
def test_it_goes_back_over_shell_edits_commits_and_a_compaction(start, model, repo, worktree):
    put(repo, {"dirty.txt": "the user's\n"})
    model.when("MARK_1").write("one.txt", "1\n").reply("Done")
    model.when("MARK_2").bash(f"echo 2 >> one.txt; rm b.txt; git add -A; {COMMIT} -m two")
    model.when("MARK_3").bash("mkdir -p d/e; echo 3 > d/e/f; chmod +x a.txt; echo 3 >> one.txt")
    chat = start(**WRITES, worktree=worktree)
    first = chat.ask("MARK_1")

    def state():
        in_git = [git(chat.cwd, *c.split()) for c in ("rev-parse HEAD", "status --short")]
        return files_of(chat.cwd), in_git, git(repo, "for-each-ref", "refs/heads")

    before = state()
    second = chat.ask("MARK_2")
    chat.compact()
    chat.ask("MARK_3")
    spent = chat.cost_usd
    assert co.prune_jobs(max_age_days=0) == []

    done = chat.rewind(first)
    assert state() == before
    assert {file.path for file in done.files} == {"a.txt", "b.txt", "d/e/f", "one.txt"}
    assert [file.path for file in chat.changes.files] == ["one.txt"]
    assert ([turn.job_id for turn in chat.turns], chat.cost_usd) == ([first.job_id], spent)
    assert [turn.prompt for turn in chat.rewound] == ["MARK_2", "MARK_3"]
    assert "+2" in co.LocalRun.attach(second.job_id).result.changes.diff
    with pytest.raises(co.InvalidInput, match="has been rewound"):
        chat.rewind(second)
    model.when("MARK_4").write("four.txt", "4\n").reply("Done")
    fourth = chat.ask("MARK_4")
    assert remembered(model) == {"1", "4"} and "summary" not in last_sent(model)
    assert fourth.session_id == first.session_id
    if worktree:
        assert git(repo, "log", "-2", "--format=%s", chat.branch).split() == ["MARK_4", "MARK_1"]

    # It holds for whoever resumes, although no turn has followed it.
    chat.rewind(first.job_id)
    chat.stop()
    assert [file.path for file in chat.changes.files] == ["one.txt"]
    assert chat.changes.uncovered == []
    co.run("MARK_5", cwd=repo, resume=chat.session_id)
    assert remembered(model) == {"1", "5"}


@pytest.mark.parametrize("kind", ["new", "resumed", "forked"])
def test_it_goes_back_to_before_the_first_turn(start, model, repo, kind):
    model.when("MARK_1").write("one.txt", "1\n").reply("Done")
    earlier = {} if kind == "new" else {"resume": co.run("MARK_0", cwd=repo).session_id}
    chat = start(**WRITES, **earlier, fork=kind == "forked", worktree=kind == "new")
    chat.ask("MARK_1")
    chat.rewind(None)
    assert (chat.turns, chat.branch, chat.changes.files) == ([], None, [])
    assert git(repo, "branch", "--list", "claude-run/*") == ""
    chat.ask("MARK_2")
    assert remembered(model) == ({"0", "2"} if earlier else {"2"})
    assert not (chat.cwd / "one.txt").exists()


def test_someone_else_s_edit_is_kept_or_stops_all_of_it(start, model, repo):
    model.when("MARK_2").bash("echo 2 >> a.txt; touch two.txt").reply("Done")
    model.when("MARK_3").bash("echo 3 >> a.txt").reply("Done")
    chat = start(**WRITES)
    first = chat.ask("MARK_1")
    second = chat.ask("MARK_2")
    put(repo, {"a.txt": "mine\n", "b.txt": "mine too\n"})
    chat.ask("MARK_3")
    before = files_of(repo)

    with pytest.raises(co.Conflict) as raised:
        chat.rewind(first)
    assert (raised.value.paths, files_of(repo), len(chat.turns)) == (["a.txt"], before, 3)
    chat.ask("MARK_4")
    assert remembered(model) == {"1", "2", "3", "4"}

    chat.rewind(second)
    assert [(repo / name).read_text() for name in ("a.txt", "b.txt")] == ["mine\n", "mine too\n"]
    put(repo, {"a.txt": "one\n"})
    chat.rewind(first)
    assert git(repo, "status", "--short") == " M b.txt"


def test_someone_else_s_commit_stops_all_of_it(start, model, repo):
    model.when("commit").bash(f"git checkout -qb side; touch x; git add x; {COMMIT} -m own")
    chat = start(**WRITES)
    first = chat.ask("hello")
    chat.ask("commit")
    commit_all(repo, "The user's")
    with pytest.raises(co.Conflict, match="so has someone else"):
        chat.rewind(first)
    assert (repo / "x").exists()
    git(repo, "reset", "-q", "--hard", "HEAD^")
    chat.rewind(first)
    assert git(repo, "status", "--short", "--branch") == "## main"

    model.when("write").write("new.txt", "x").reply("Done")
    chat = start(**WRITES, worktree=True)
    chat.ask("write")
    git(repo, "checkout", "-q", chat.branch)
    with pytest.raises(co.Conflict, match="checked out"):
        chat.rewind(None)
    commit_all(repo, "The user's")
    git(repo, "checkout", "-q", "main")
    with pytest.raises(co.Conflict, match="so has someone else"):
        chat.rewind(None)
    assert (chat.cwd / "new.txt").exists()


def test_if_the_branch_cannot_move_the_files_are_as_they_were(start, model, repo):
    model.when("commit").bash(f"echo x > x; git add x; {COMMIT} -m own")
    chat = start(**WRITES)
    chat.ask("MARK_1 commit")
    before = files_of(repo), git(repo, "status", "--short")
    (repo / ".git/refs/heads/main.lock").touch()
    with pytest.raises(co.GitError, match=r"main\.lock"):
        chat.rewind(None)
    assert (files_of(repo), git(repo, "status", "--short")) == before
    chat.ask("MARK_2")
    assert remembered(model) == {"1", "2"}


def test_it_is_refused_when_it_could_not_be_whole(start, model, tmp_path):
    model.when("write").write("new.txt", "x").reply("Done")
    model.when("hold").wait_for(threading.Event())
    (plain := tmp_path / "plain").mkdir()
    chat = start(**WRITES, cwd=plain)
    written = chat.ask("write")
    with chat.submit("hold"), pytest.raises(co.Busy):
        chat.rewind(written)
    assert chat.rewind(written) is None
    with pytest.raises(co.GitError, match="track=True"):
        chat.rewind(None)
    for wrong in (chat.job_id, 0):
        with pytest.raises(co.InvalidInput):
            chat.rewind(wrong)
    (transcript,) = model.home.glob(f".claude/projects/*/{chat.session_id}.jsonl")
    transcript.write_bytes(b"{}\n" + transcript.read_bytes())
    with pytest.raises(co.SessionNotFound, match="rewritten"):
        chat.rewind(written)
    assert len(list(job_folder(chat.job_id).glob("rewinds/*/transcript.jsonl"))) == 1


@pytest.mark.parametrize("worktree", [False, True])
def test_the_index_goes_back_too(start, model, repo, worktree):
    model.when("stage").bash("git mv a.txt c.txt; git rm -q b.txt; touch new; git add new")
    model.when("commit").bash(f"{COMMIT} -m own; echo again >> c.txt; git add c.txt")
    chat = start(**WRITES, worktree=worktree)
    first = chat.ask("hello")
    put(chat.cwd, {"mine": "staged"})
    git(chat.cwd, "add", "mine")
    put(chat.cwd, {"mine": "edited"})
    chat.ask("stage")
    chat.ask("commit")
    put(chat.cwd, {"later": "staged"})
    git(chat.cwd, "add", "later")
    chat.rewind(first)
    assert git(chat.cwd, "status", "--short").splitlines() == ["A  later", "AM mine"]


def test_what_a_turn_cannot_have_done_is_left_alone(start, model, repo):
    model.when("talk").wait_for(talked := threading.Event()).read("a.txt").reply("Done")
    model.when("write").wait_for(wrote := threading.Event()).write("new.txt", "x").reply("Done")
    chat = start(**WRITES)
    for prompt, go in (("talk", talked), ("write", wrote)):
        turn = chat.submit(prompt)
        wait_until(lambda prompt=prompt: prompt in model.prompts)
        put(repo, {"notes.txt": "mine"} if prompt == "talk" else {})
        commit_all(repo, f"During {prompt}")
        go.set()
        turn.wait()
    assert [file.path for file in chat.changes.files] == ["new.txt"]
    chat.rewind(None)
    assert git(repo, "log", "-1", "--format=%s") == "During write"
    assert git(repo, "status", "--short") == "" and (repo / "notes.txt").exists()
