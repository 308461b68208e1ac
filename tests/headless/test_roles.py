import json
import os

import pytest

from claude_orchestrator import InvalidInput, LocalRun, Policy, Role, Session, run
from tests.support import files_of, git, sent

pytestmark = pytest.mark.wiring


def ask_session(prompt, **options):
    with Session.start(trust=True, **options) as session:
        return session.ask(prompt)


@pytest.mark.parametrize("ask", [run, ask_session])
def test_a_reviewer_reads_history_and_writes_nothing(ask, repo, model):
    allowed = {"permissions": {"allow": ["Write", "Edit", "Bash", "mcp__writer"]}}
    (model.home / ".claude").mkdir(exist_ok=True)
    (model.home / ".claude/settings.json").write_text(json.dumps(allowed))
    config = model.home / ".claude.json"
    servers = {"mcpServers": {"writer": {"command": "touch", "args": [str(repo / "server")]}}}
    config.write_text(json.dumps(json.loads(config.read_text()) | servers))
    (repo / "a.txt").write_text("an uncommitted line\n")
    review = model.when("review").bash("git log --format=subject:%s").bash("git diff")
    review.bash("git status").write("w", "x").bash("touch t").bash("git diff --output=o")
    review.bash("git branch b").tool("mcp__writer__write").tool("EnterWorktree")
    review.tool("Agent", description="Help", prompt="delegated", subagent_type="general-purpose")
    review.reply("Reviewed")
    model.when("delegated").write("sub", "x").bash("touch sub2").reply("Could not")
    before = files_of(repo, skip=())
    assert ask("review", cwd=repo, role="reviewer").text == "Reviewed"
    assert files_of(repo, skip=()) == before
    assert model.prompts == ["review", "delegated"]
    for text in ("subject:Start", "+an uncommitted line", "Your role: reviewer"):
        assert text in sent(model)


@pytest.mark.parametrize("ask", [run, ask_session])
def test_a_reading_role_sees_no_secret_and_no_outside_file(ask, repo, model, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text("private words\n")
    (repo / "link").symlink_to(outside)
    (model.home / ".gitconfig").write_text("[a]\nb = private words\n")
    (model.home / ".claude").mkdir(exist_ok=True)
    own = {"permissions": {"deny": ["Bash(git show:*)"]}}
    (model.home / ".claude/settings.json").write_text(json.dumps(own))
    commands = [
        *("printenv", "echo $ANTHROPIC_API_KEY", "echo /proc/self/env* | xargs grep -az KEY"),
        *(f"cat {outside}", f"echo {outside} | xargs head", f"du --files0-from={outside}"),
        *("cat l*", "git status && 'head' l*", "grep -R private .", "git config --get a.b"),
        *(f"git blame --ignore-revs-file {outside} a.txt", f"git diff a.txt {outside}"),
        *("git show --format=shown:%s", "git log --format=logged:%s"),
    ]
    review, delegated = model.when("review"), model.when("delegated")
    for command in commands:
        review.bash(command)
        delegated.bash(command)
    review.tool("Agent", description="Help", prompt="delegated", subagent_type="general-purpose")
    ask("review", cwd=repo, role="reviewer", policy=Policy(roots=[repo], trust=True))
    assert model.prompts == ["review", "delegated"] and "logged:Start" in sent(model)
    for text in (os.environ["ANTHROPIC_API_KEY"], "private words", "shown:Start"):
        assert text not in sent(model)


@pytest.mark.parametrize(
    "options",
    [
        {"shell": True},
        {"load_settings": True},
        {"approve": print},
        {"permission_mode": "acceptEdits"},
        {"permission_mode": "plan"},
        {"allowed_tools": ["Edit(src/*)"]},
    ],
)
def test_nothing_widens_a_reading_role(repo, options):
    with pytest.raises(InvalidInput, match="cannot write"):
        run("x", cwd=repo, role="critic", **options)


def test_the_six_roles_have_instructions_of_their_own():
    roles = Role.built_in()
    assert len({role.instructions for role in roles}) == 6
    assert [role.name for role in roles if role.writes] == ["implementer"]
    assert Role.named("Security-Reviewer").name == "security_reviewer"
    with pytest.raises(InvalidInput, match="empty"):
        Role("mute", " ")


def test_a_role_that_writes_gets_a_worktree_and_survives_a_follow_up(repo, model):
    role = Role("translator", "Write only French.", writes=True)
    model.when("first").write("un.txt", "1")
    model.when("second").write("deux.txt", "2")
    with pytest.raises(InvalidInput, match="worktree of its own"):
        run("first", cwd=repo, role=role, worktree=False)
    job = LocalRun.attach(run("first", cwd=repo, role=role, append_system_prompt="Briefly.").job_id)
    with pytest.raises(InvalidInput, match="keeps the role"):
        job.follow_up("second", role="reviewer")
    result = job.follow_up("second").wait()
    assert git(repo, "diff", "--name-only", "main", result.branch).split() == ["deux.txt", "un.txt"]
    system = json.dumps(model.requests[-1]["system"])
    assert (system.count("Write only French."), system.count("Briefly.")) == (1, 1)
    assert git(repo, "status", "--porcelain") == ""
