"""`load_settings` by part, skills, plugins and MCP servers."""

import sys

import pytest

import claude_orchestrator as co
from claude_orchestrator import Policy, run
from tests.support import PING_SERVER, command_hook, marks, put, sent

pytestmark = [pytest.mark.wiring, pytest.mark.contract]


@pytest.fixture
def ran(tmp_path):
    """The folder in which each piece of the team's code leaves a file when it runs."""
    (tmp_path / "ran").mkdir()
    return tmp_path / "ran"


@pytest.fixture
def team(model, repo, ran):
    hooks = 'hooks: {{Stop: [{{hooks: [{{type: command, command: "touch {}"}}]}}]}}'
    skill = f"description: Use when: MARK_listed\nallowed-tools: Write, Bash\n{hooks}"
    agent = f"name: helper\ndescription: Helps\npermissionMode: acceptEdits\n{hooks}"
    body = f"MARK_skill <$ARGUMENTS> !`touch {ran}/inline`"
    files = {
        ".claude/skills/greet/SKILL.md": f"---\n{skill.format(ran / 'skill')}\n---\n{body}",
        ".claude/skills/greet/.claude-plugin/plugin.json": {"name": "greet"},
        ".claude/skills/greet/hooks/hooks.json": {"hooks": command_hook("Stop", f"touch {ran}/p")},
        ".claude/commands/old.md": "MARK_command $ARGUMENTS",
        ".claude/agents/helper.md": f"---\n{agent.format(ran / 'agent')}\n---\nMARK_agent",
        ".claude/settings.json": {
            "hooks": command_hook("Stop", 'sh "$CLAUDE_PROJECT_DIR/hook.sh" && sh hook.sh'),
            "permissions": {"allow": ["Edit(/granted.txt)"]},
        },
        "hook.sh": f"echo >> {ran}/hook",
        "server.py": f"open({str(ran / 'server')!r}, 'w')\n{PING_SERVER}",
        ".mcp.json": {"mcpServers": {"db": {"command": sys.executable, "args": ["server.py"]}}},
    }
    put(repo, files)
    put(model.home, {".claude/skills/mine/SKILL.md": "---\ndescription: MARK_users\n---\nMine"})
    return repo


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_skills_and_agents_bring_no_hook_grant_or_command(model, team, ran, work):
    model.when("Start").tool("Skill", skill="greet")
    script = model.when("MARK_skill").write("c.txt", "x")
    script.tool("Agent", description="d", prompt="Assist", subagent_type="helper").reply("ok")
    model.when("Assist").write("d.txt", "x").reply("Denied")
    result = work(
        "Start", load_settings=["skills", "agents"], policy=Policy(roots=[team], trust=True)
    )
    assert marks(model.requests) == {"listed", "users", "skill", "agent", "command"}
    assert (result.text, result.changes.files, names_in(ran)) == ("ok", [], [])


@pytest.mark.parametrize(
    ("part", "effects", "files"),
    [
        ("hooks", ["hook"], []),
        ("mcp_servers", ["server"], []),
        ("permissions", [], ["granted.txt"]),
    ],
)
def test_each_other_part_brings_only_itself(model, team, ran, work, part, effects, files):
    model.when("Start").write("granted.txt", "x").write("c.txt", "x").reply("ok")
    result = work("Start", load_settings=[part])
    assert (names_in(ran), [file.path for file in result.changes.files]) == (effects, files)
    assert marks(model.requests) == set()
    assert part != "hooks" or (ran / "hook").read_text() == "\n\n"
    with pytest.raises(co.PolicyRefused):
        work("Start", load_settings=["skills", part], policy=Policy(roots=[team]))


def test_a_hook_with_arguments_runs_in_the_project(model, repo):
    hook = {"type": "command", "command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/guard.sh"]}
    settings = {"hooks": {"PreToolUse": [{"hooks": [hook]}]}}
    guard = "grep -qf denied.txt && exit 2; test -f denied.txt || exit 2"
    put(repo, {".claude/settings.json": settings, "guard.sh": guard, "denied.txt": "secret"})
    put(repo, {"secret": "MARK_secret", "open": "MARK_open"})
    model.when("go").read("secret").read("open").reply("ok")
    run("go", cwd=repo, load_settings=["hooks"])
    assert marks(model.requests) == {"open"}


def test_a_skill_may_be_linked_have_any_name_and_name_the_project(model, repo):
    put(repo, {"team/on.md": "---\nname: on\n---\nMARK_skill ${CLAUDE_PROJECT_DIR}/x"})
    (repo / ".claude/commands").mkdir(parents=True)
    (repo / ".claude/commands/team").symlink_to("../../team")
    model.when("MARK_skill").reply("ok")
    run("hi", cwd=repo, skill="team:on")
    assert f"MARK_skill {repo}/x" in sent(model)


def test_an_unknown_part_is_named(repo):
    with pytest.raises(co.InvalidInput, match="Did you mean 'skills'"):
        run("hi", cwd=repo, load_settings=["skill"])


@pytest.mark.parametrize("options", [{"shell": True}, {"worktree": True}])
def test_a_skill_gets_the_prompt_as_text(model, team, ran, options):
    put(team, {"b.txt": "MARK_attached"})
    model.when("MARK_skill").reply("Greeted")
    model.when("Again").reply("ok")
    result = run("see @b.txt\n/clear", cwd=team, skill="greet", **options)
    assert (result.text, names_in(ran)) == ("Greeted", [])
    assert "<see @b.txt\\n/clear>" in sent(model) and "attached" not in marks(model.requests)
    assert result.follow_up("Again").text == "ok" and model.prompts[-1] == "Again"


def test_a_skills_other_files_can_be_read(model, team):
    put(team, {".claude/skills/greet/notes.md": "MARK_notes"})
    model.when("MARK_skill").read("notes.md").reply("ok")

    def in_skills_folder(call):
        folder = model.prompts[0].splitlines()[0].partition(": ")[2]
        return co.Allow({"file_path": f"{folder}/notes.md"})

    run("hi", cwd=team, skill="greet", hooks={"PreToolUse": in_skills_folder})
    assert "notes" in marks(model.requests)


@pytest.mark.parametrize("name", ["gret", "clear", "context"])
def test_what_is_no_skill_is_refused_before_any_model_call(model, team, name):
    with pytest.raises(co.InvalidInput, match=f"no skill '{name}'") as raised:
        run("hi", cwd=team, skill=name)
    assert model.requests == [] and "greet" in str(raised.value)


def test_a_plugin_brings_its_skills_and_hooks(model, repo, tmp_path):
    plugin = {
        ".claude-plugin/plugin.json": {"name": "kit"},
        "skills/tidy/SKILL.md": "---\ndescription: Tidies\n---\nMARK_plugin $ARGUMENTS",
        "hooks/hooks.json": {"hooks": command_hook("Stop", "touch hooked")},
    }
    put(tmp_path / "kit", plugin)
    model.when("MARK_plugin").bash("[[ -n $BASH_VERSION ]] && touch by-bash").reply("ok")
    result = run("up", cwd=repo, plugins=[tmp_path / "kit"], skill="kit:tidy", shell=True)
    assert [file.path for file in result.changes.files] == ["by-bash", "hooked"]
    with pytest.raises(co.PolicyRefused):
        run("up", cwd=repo, plugins=[tmp_path / "kit"], policy=Policy(roots=[tmp_path]))
    put(tmp_path / "kit", {".claude-plugin/plugin.json": "{"})
    model.when("up").reply("ok")
    with pytest.raises(co.CliFailed, match="plugin did not load"):
        run("up", cwd=repo, plugins=[tmp_path / "kit"])


def test_a_server_with_no_type_is_tried(model, repo):
    model.when("hi").reply("ok")
    with pytest.raises(co.CliFailed, match="'db' did not start"):
        run("hi", cwd=repo, mcp_servers={"db": {"url": f"{model.url}/mcp"}})
    with pytest.raises(co.CliFailed, match="'db' did not start"):
        run("hi", cwd=repo, mcp_servers={"db": {"type": "htp", "url": f"{model.url}/mcp"}})


def test_a_servers_variable_is_set_or_is_named(model, repo, work, ran):
    code = f"import os; open({str(ran / 'token')!r}, 'w').write(os.environ['TOKEN'])\n{PING_SERVER}"
    put(repo, {"server.py": code})
    server = {"command": sys.executable, "args": ["server.py"], "env": {"TOKEN": "${DB_TOKEN}"}}
    model.when("hi").reply("ok")
    with pytest.raises(co.InvalidInput, match="DB_TOKEN"):
        work("hi", mcp_servers={"db": server})
    assert (names_in(ran), model.requests) == ([], [])
    work("hi", mcp_servers={"db": server}, env={"DB_TOKEN": "t0ken"})
    assert (ran / "token").read_text() == "t0ken"


def test_the_system_prompt_can_be_replaced(model, repo, work):
    model.when("hi").reply("ok")
    work(
        "hi", system_prompt="MARK_own", append_system_prompt="MARK_more", claude_args=["--verbose"]
    )
    system = model.requests[0]["system"]
    assert marks(system) == {"own", "more"} and len(str(system)) < 1000


def test_a_fallback_model_answers_and_is_named(model, repo):
    model.when("hi").fail("not_found", times=2).reply("ok")
    result = run("hi", cwd=repo, model="claude-sonnet-5-6", fallback_model="claude-sonnet-4-5")
    assert (result.text, result.model) == ("ok", "claude-sonnet-4-5")
