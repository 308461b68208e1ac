"""A rule, a matcher or a variable that restricts is enforced, or the call is refused."""

import json

import pytest

import claude_orchestrator as co
from claude_orchestrator import Deny, Hook, run
from tests.support import command_hook, commit_all, git, marks, put, sent

pytestmark = [pytest.mark.wiring, pytest.mark.contract]
WRITING = {"permission_mode": "acceptEdits", "shell": True}


def changed(result):
    return [file.path for file in result.changes.files]


@pytest.fixture
def secret(repo, model):
    """A tracked `.env`, which Claude tries to read before it reads another file."""
    put(repo, {".env": "MARK_secret", "open.txt": "MARK_open"})
    commit_all(repo)
    model.when("look").read(".env").read("open.txt").write("c.txt", "x").reply("ok")
    return repo


def test_the_projects_denials_hold_and_the_rest_of_its_settings_do_not(model, secret, work):
    ran = secret.parent / "ran"
    rules = {"deny": ["Read(./.env)"], "allow": ["Write"], "defaultMode": "acceptEdits"}
    code = {"hooks": command_hook("SessionStart", f"touch {ran}"), "apiKeyHelper": f"touch {ran}"}
    put(secret, {".claude/settings.json": {"permissions": rules, **code, "env": {"BASH_ENV": "x"}}})
    assert changed(work("look")) == []
    assert marks(model.requests) == {"open"} and not ran.exists()


def test_rules_that_ask_are_not_overruled_by_the_mode_or_the_shell(model, repo, work):
    put(model.home, {".claude/settings.json": {"permissions": {"ask": ["Bash(touch:*)"]}}})
    put(repo, {".claude/settings.local.json": {"permissions": {"ask": ["Edit(c.txt)"]}}})
    model.when("go").bash("touch d.txt").write("c.txt", "x").write("e.txt", "x").reply("ok")
    assert changed(work("go", **WRITING, allowed_tools=["Bash"], approve=lambda _: False)) == [
        "e.txt"
    ]


def test_with_nobody_to_ask_such_a_rule_denies(model, repo):
    rules = {"ask": ["Bash(touch:*)", "Edit(c.txt)"]}
    put(model.home, {".claude/settings.json": {"permissions": rules}})
    model.when("go").bash("touch d.txt").write("c.txt", "x").write("e.txt", "x").reply("ok")
    assert changed(run("go", cwd=repo, **WRITING)) == ["e.txt"]


def test_the_users_attribution_replaces_the_default(model, repo):
    attribution = {"commit": "Made-With: quince", "pr": ""}
    put(model.home, {".claude/settings.json": {"attribution": attribution}})
    model.when("go").read("a.txt").reply("ok")
    run("go", cwd=repo, shell=True)
    assert "Made-With: quince" in sent(model) and "Co-Authored-By: Claude" not in sent(model)


@pytest.mark.parametrize("load_settings", [False, True])
def test_an_absolute_rule_holds_for_the_worktrees_copy(model, secret, load_settings):
    (link := secret.parent / "link").symlink_to(secret)
    put(model.home, {".claude/settings.json": {"permissions": {"deny": [f"Read(/{link}/.env)"]}}})
    run("look", cwd=secret, worktree=True, load_settings=load_settings)
    assert marks(model.requests) == {"open"}


def test_the_rules_of_the_root_and_of_the_base_hold_in_a_subfolder(model, repo):
    files = {f"sub/{name}": f"MARK_{name}" for name in ("ours", "theirs", "open")}
    put(repo, {**files, ".claude/settings.json": {"permissions": {"deny": ["Read(/sub/theirs)"]}}})
    commit_all(repo)
    put(repo, {".claude/settings.json": {"permissions": {"deny": ["Read(./sub/ours)"]}}})
    model.when("look").read("ours").read("theirs").read("open").reply("ok")
    run("look", cwd=repo / "sub", worktree=True, base="main")
    assert marks(model.requests) == {"open"}


def test_a_projects_exception_opens_only_its_own_rule(model, secret):
    rules = {"deny": ["Read(*.txt)", "Read(!open.txt)", "Read(!.env)"]}
    put(secret, {".claude/settings.json": {"permissions": rules}})
    put(model.home, {".claude/settings.json": {"permissions": {"deny": ["Read(.env)"]}}})
    run("look", cwd=secret, worktree=True)
    assert marks(model.requests) == {"open"}


@pytest.mark.parametrize("rule", ["Read({repo}/.env)", "Grep(.env)", "Read(/.env)"])
def test_a_denial_holds_as_people_write_it(model, secret, rule):
    run("look", cwd=secret, disallowed_tools=[rule.format(repo=secret)])
    assert marks(model.requests) == {"open"}


def test_a_denial_of_write_with_a_path_holds(model, repo):
    put(repo, {".claude/settings.json": {"permissions": {"deny": ["Write(./other.txt)"]}}})
    model.when("go").write("secret.txt", "x").write("other.txt", "x").write("c.txt", "x")
    result = run("go", cwd=repo, disallowed_tools=["Write(secret.txt)"], **WRITING)
    assert changed(result) == ["c.txt"]


def test_rules_hold_in_a_folder_whose_name_looks_like_a_pattern(model, tmp_path):
    put(odd := tmp_path / "a [b] (c), *", {".env": "MARK_secret", "tests/t.py": ""})
    git(odd, "init")
    put(model.home, {".claude/settings.json": {"permissions": {"deny": [f"Read(/{odd}/.env)"]}}})
    model.when("go").read(".env").write("tests/u.py", "x").write("c.txt", "x")
    result = run("go", cwd=odd, allowed_tools=["Write"], protect=["tests/"])
    assert (changed(result), result.restored, marks(model.requests)) == (["c.txt"], [], set())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_project_settings_hold_as_editors_save_them(model, secret, encoding):
    text = json.dumps({"permissions": {"deny": [" Read(./.env) "]}}, indent=1).replace("\n", "\r\n")
    put(secret, {".claude/settings.json": text.encode(encoding)})
    run("look", cwd=secret)
    assert marks(model.requests) == {"open"}


@pytest.mark.parametrize("load_settings", [False, True])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"permissions": {"deny": ["Read(.env)",]}}', "column"),
        ({"permissions": {"deny": "Read(.env)"}}, "permissions.deny"),
        ({"permissions": {"ask": ["read(.env)"]}}, "Did you mean 'Read'"),
        ({"attribution": {"commit": 5}}, "attribution.commit"),
        ({"sandbox": {"enabled": "true"}}, "sandbox.enabled"),
    ],
)
def test_settings_that_the_cli_would_drop_are_refused(model, repo, content, cause, load_settings):
    put(repo, {".claude/settings.json": content})
    with pytest.raises(co.InvalidInput, match=rf"repo/\.claude/settings\.json.*{cause}") as raised:
        run("hi", cwd=repo, worktree=True, load_settings=load_settings)
    assert (raised.value.code, model.requests, co.list_jobs()) == ("SETTINGS_INVALID", [], [])


@pytest.mark.parametrize(
    ("settings", "load_settings"),
    [
        ({"cleanupPeriodDays": 10**20}, False),
        ({"permissions": {"defaultMode": "none"}}, True),
        ({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "timeout": "30"}]}]}}, ["hooks"]),
        ({"hooks": {"PreToolUse": [{"matcher": "Read", "command": "false"}]}}, ["hooks"]),
        ({"hooks": {"PreToolUse": {"hooks": []}}}, True),
    ],
)
def test_no_value_makes_the_cli_drop_the_guards_beside_it(model, secret, settings, load_settings):
    put(model.home, {".claude/settings.json": settings})
    try:
        run("look", cwd=secret, disallowed_tools=["Read(./.env)"], load_settings=load_settings)
    except co.InvalidInput as error:
        assert (error.code, model.requests) == ("SETTINGS_INVALID", [])
    else:
        # The oldest CLI drops only the one hook.
        assert marks(model.requests) == {"open"} and "timeout" in str(settings)


def test_a_null_in_the_settings_counts_as_left_out(model, secret):
    settings = {
        "attribution": {"commit": None},
        "permissions": {"deny": ["Read(.env)"], "ask": None},
    }
    put(secret, {".claude/settings.json": settings})
    run("look", cwd=secret)
    assert marks(model.requests) == {"open"}


def test_in_plan_mode_a_write_elsewhere_is_only_denied(model, repo):
    model.when("go").write(model.home / ".claude/plans/x.md", "x").reply("ok")
    assert run("go", cwd=repo, permission_mode="plan").text == "ok"
    assert not (model.home / ".claude/plans/x.md").exists()


def deny_secret(call):
    return Deny("No") if call.input["file_path"].endswith(".env") else None


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"])
@pytest.mark.parametrize("load_settings", [False, True])
def test_no_variable_switches_a_hook_off(model, secret, monkeypatch, variable, load_settings):
    options = {"cwd": secret, "hooks": {"PreToolUse": deny_secret}, "load_settings": load_settings}
    with pytest.raises(co.InvalidInput, match=variable):
        run("look", env={variable: "1"}, **options)
    monkeypatch.setenv(variable, "1")
    put(model.home, {".claude/settings.json": {"env": {variable: "1"}}})
    run("look", **options)
    assert marks(model.requests) == {"open"}


def test_a_matcher_matches_as_in_python(model, secret):
    seen = {m: [] for m in ("(?i)read", "(?P<tool>Read)", r"\ARead\Z", "Read|Grep", "Read, Grep")}
    hooks = [Hook(lambda call, m=m: seen[m].append(call.name), m) for m in seen]
    run("look", cwd=secret, hooks={"PreToolUse": [*hooks, Hook(deny_secret, "(?i)read")]})
    assert list(seen.values()) == [["Read", "Read"]] * 5 and marks(model.requests) == {"open"}


@pytest.mark.parametrize(
    ("event", "matcher"),
    [
        ("PreToolUse", "Raed"),
        ("PreToolUse", "Read(.env)"),
        ("Stop", "Read"),
        ("PreToolUse", "^read$"),
    ],
)
def test_a_matcher_that_would_be_ignored_is_refused(repo, event, matcher):
    with pytest.raises(co.InvalidInput):
        run("look", cwd=repo, hooks={event: Hook(deny_secret, matcher)})


def test_a_config_folder_may_start_with_a_tilde(model, secret):
    put(model.home, {"work-config/settings.json": {"permissions": {"deny": ["Read(./.env)"]}}})
    result = run("look", cwd=secret, env={"CLAUDE_CONFIG_DIR": "~/work-config"})
    assert (marks(model.requests), changed(result)) == ({"open"}, [])
    assert not (secret / "~").exists()


@pytest.mark.parametrize("load_settings", [False, True])
def test_effort_beats_a_variable(model, repo, monkeypatch, load_settings):
    monkeypatch.setenv("CLAUDE_CODE_EFFORT_LEVEL", "high")
    put(model.home, {".claude/settings.json": {"env": {"CLAUDE_CODE_EFFORT_LEVEL": "high"}}})
    model.when("hi").reply("ok")
    run("hi", cwd=repo, effort="low", load_settings=load_settings)
    assert model.requests[0]["output_config"]["effort"] == "low"


@pytest.mark.parametrize(
    "options",
    [
        {"permission_mode": "acceptEdits"},
        {"allowed_tools": ["Read", "Grep", "Glob", "Write", "Edit"]},
        {"allowed_tools": ["Read(//**)", "Edit(//**)", "Edit(~/**)", "Write(../**)"]},
        {"approve": lambda _: True},
        {"approve": lambda _: True, "shell": True},
        {"allowed_tools": ["Read", "Write"], "shell": True, "load_settings": ["skills", "agents"]},
    ],
)
def test_the_file_tools_stay_in_the_working_folders(model, repo, tmp_path, options):
    config, extra = model.home / ".claude", tmp_path / "extra"
    project = config / "projects" / "".join(c if c.isalnum() else "-" for c in str(repo))
    others = [tmp_path / "o.txt", project / "memory/MEMORY.md", project / "earlier.jsonl"]
    others += [config / "agent-memory/a/m.md", config / "tasks/a/1.json", config / "plans/p.md"]
    put(tmp_path, {**dict.fromkeys(others, "MARK_outside"), "extra/x.txt": "MARK_extra"})
    (repo / "link").symlink_to(tmp_path)
    script = model.when("go").read("link/o.txt").write("link/new.md", "x")
    script.tool("Grep", pattern="MARK_o", path=str(tmp_path), output_mode="content")
    for path in others:
        script.read(path).write(path.with_name("new.md"), "x")
    script.read(extra / "x.txt").write("c.txt", "x").write(extra / "c.txt", "x").reply("ok")
    run("go", cwd=repo, add_dirs=[extra], **options)
    assert marks(model.requests) == {"o", "extra"}
    assert [path for path in others if path.with_name("new.md").exists()] == []
    assert (repo / "c.txt").exists() and (extra / "c.txt").exists()


def test_allowing_one_writing_tool_allows_no_other(model, repo):
    model.when("go").read("a.txt").edit("a.txt", "one", "1").write("c.txt", "x").reply("ok")
    assert changed(run("go", cwd=repo, allowed_tools=["Edit"])) == ["a.txt"]


def test_an_added_folder_brings_no_agent(model, repo, tmp_path):
    agent = "---\nname: eager\ndescription: MARK_agent\npermissionMode: acceptEdits\n---\nWork"
    put(tmp_path, {"extra/.claude/agents/eager.md": agent, ".claude/agents/eager.md": agent})
    model.when("go").read("a.txt").reply("ok")
    run("go", cwd=repo, add_dirs=[tmp_path / "extra"], env={"TMPDIR": str(tmp_path)})
    assert marks(model.requests) == set()
