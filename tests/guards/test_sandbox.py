"""A `Sandbox` means the same for Bash, `setup`, `verify` and a `ShellRunner`."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

import claude_orchestrator as co
from claude_orchestrator import LocalRun, Policy, Sandbox, ShellRunner, run, run_many
from claude_orchestrator.claude.start.bash_sandbox import leave_to_landlock
from tests.support import (
    PYTHON,
    argv_of,
    command_hook,
    commit_all,
    files_of,
    git,
    job_processes,
    marks,
    put,
    wait_until,
)

pytestmark = [pytest.mark.system, pytest.mark.contract]
WRITING = {"permission_mode": "acceptEdits", "shell": True}
COMMIT = "git add -A && git -c user.name=a -c user.email=a@b commit -qm Inside"


@pytest.fixture
def server():
    """A server of the test's own on loopback."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.02], daemon=True).start()
        yield f"127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.fixture
def probe(model, repo, tmp_path, server, monkeypatch):
    """Commits `probe.sh`, which tries each thing, and gives what worked for a name."""
    put(tmp_path, {"outside/open": "x", "notes/n": "MARK_note", "out/.keep": ""})
    put(model.home, {".ssh/id": "MARK_key"})
    monkeypatch.setenv("GH_TOKEN", "the-github-token")
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{model.home}/s')"
    tries = {
        "write_here": "touch here && rm here",
        "write_temporary": "mktemp",
        "read_outside": f"cat {tmp_path}/outside/open",
        "write_outside": f"touch {tmp_path}/outside/new",
        "read_hidden": f"cat {tmp_path}/notes/n",
        "read_key": "cat ~/.ssh/id",
        "see_key": "cat /proc/*/environ | grep -aE 'sk-ant-[s]cripted|the-[g]ithub-token'",
        "reach": f"curl -fsm 5 http://{server}/ || curl -fsm 5 --noproxy '' http://{server}/",
        "reach_socket": f'{PYTHON} -c "{connect}"',
        "git_config": "git config a.b c",
        "git_hook": "touch $(git rev-parse --git-path hooks)/post-commit",
        "git_swap": "d=$(git rev-parse --absolute-git-dir); mv $d $d.old && mv $d.old $d",
    }
    lines = [f"({command}) >/dev/null 2>&1 && echo {name}" for name, command in tries.items()]
    put(repo, {"probe.sh": "\n".join([f"exec > {tmp_path}/out/$1", *lines, "true"])})
    commit_all(repo)
    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(str(model.home / "s"))
        listening.listen()
        yield lambda name: set((tmp_path / "out" / name).read_text().split())


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(writable=[tmp_path / "out"], hidden=[tmp_path / "notes"])


ALLOWED = {"write_here", "write_temporary", "read_outside"}


def test_with_no_sandbox_each_try_of_the_probe_works(repo, probe):
    ShellRunner(None, cwd=repo).run("sh probe.sh bare")
    assert len(probe("bare")) == 12


def test_bash_is_confined_and_can_commit(model, repo, probe, sandbox, work, tmp_path):
    script = model.when("go").bash("sh probe.sh bash").read(tmp_path / "notes/n")
    script.tool("Bash", command="sh probe.sh loose", dangerouslyDisableSandbox=True)
    script.bash(f"mkdir sub; echo x > sub/c.txt; {COMMIT} && git show --stat > ../out/log; cd sub")
    script.bash(f"git show --format=%s --name-only > {tmp_path}/out/commit").reply("ok")
    result = work("go", sandbox=sandbox, add_dirs=[tmp_path / "out"], **WRITING)
    assert probe("bash") == probe("loose") == ALLOWED and marks(model.requests) == set()
    assert probe("commit") == {"Inside", "sub/c.txt"}
    assert ([file.path for file in result.changes.files], result.changes.uncovered) == (
        ["sub/c.txt"],
        [],
    )
    assert list(repo.rglob(".claude")) == []


def test_setup_and_verify_are_confined_and_run_a_test_suite(model, repo, probe, sandbox):
    put(repo, {"tests/test_it.py": "def test_it(tmp_path): (tmp_path / 'x').write_text('x')"})
    put(repo, {".gitignore": "__pycache__/\n"})  # Or the check would commit into `tests/`.
    suite = f"{PYTHON} -m pytest -q -p no:claude_orchestrator"
    model.when("go").bash(f"{suite} && touch passed").reply("ok")
    checks = ["sh probe.sh verify", f"test -f passed && {suite} && {COMMIT}"]
    steps = {"setup": "sh probe.sh setup", "verify": checks, "protect": ["tests/", "pytest.ini"]}
    result = run("go", cwd=repo, worktree=True, sandbox=sandbox, **steps, **WRITING)
    assert probe("setup") == probe("verify") == ALLOWED and result.restored == []


def test_a_shell_runner_is_confined_and_can_commit(repo, probe, sandbox, server):
    wide = Sandbox(writable=sandbox.writable, hidden=sandbox.hidden, domains=[server])
    put(repo, {"sub/c.txt": "x"})
    shell = ShellRunner(None, cwd=repo / "sub", sandbox=wide)
    shell.run(f"sh ../probe.sh shell && {COMMIT} && ! touch ../above", check=True)
    assert probe("shell") == ALLOWED and git(repo, "log", "-1", "--format=%s") == "Inside"


def test_only_bash_reaches_the_domains(model, repo, probe, sandbox, server):
    model.when("go").bash("sh probe.sh bash").reply("ok")
    wide = Sandbox(writable=sandbox.writable, hidden=sandbox.hidden, domains=[server])
    run("go", cwd=repo, sandbox=wide, verify="sh probe.sh verify", **WRITING)
    assert (probe("bash"), probe("verify")) == (ALLOWED | {"reach"}, ALLOWED)


def test_no_settings_widen_it_and_a_policy_forces_it(model, repo, probe, sandbox, tmp_path):
    outside = f"{tmp_path}/outside"
    loose = {"enabled": False, "excludedCommands": ["sh"], "filesystem": {"allowWrite": [outside]}}
    rules = ["WebFetch(domain:127.0.0.1)", f"Edit(/{outside}/**)"]
    grants = {"allow": rules, "additionalDirectories": [outside]}
    for folder in (repo, model.home):
        put(folder, {".claude/settings.json": {"sandbox": loose, "permissions": grants}})
    model.when("go").bash("sh probe.sh bash").reply("ok")
    model.when("On").reply("ok")
    policy = Policy(roots=[repo], shell=True, sandbox=sandbox)
    options = {"load_settings": True, "allowed_tools": rules[:1], "sandbox": False, **WRITING}
    (outcome,) = run_many(["go"], cwd=repo, policy=policy, **options)
    LocalRun.attach(outcome.result.job_id).follow_up("On", verify="sh probe.sh later").wait()
    assert probe("bash") == probe("later") == ALLOWED


def test_hidden_binds_the_file_tools_and_a_worktrees_copy(model, repo, work):
    put(repo, {"private/p.txt": "MARK_private", "key": "MARK_private"})
    commit_all(repo)
    script = model.when("go").read("private/p.txt").read("key").write("private/new", "x")
    script.tool("Grep", pattern="MAR._", output_mode="content")
    script.bash(f"sh -c 'cat priv*/* k?y {repo}/k?y'").reply("ok")
    result = work("go", sandbox=Sandbox(hidden=["private", repo / "key"]), **WRITING)
    assert (marks(model.requests), result.changes.files) == (set(), [])


@pytest.mark.parametrize("by", ["bash", "verify", "shell"])
def test_a_hidden_file_that_is_replaced_during_a_command_stays_hidden(model, repo, tmp_path, by):
    # The first is missing at the start.
    names = ".git-credentials", ".claude/.credentials.json", ".claude.json"
    keys = [tmp_path / "it's a\nfolder/key", *(model.home / name for name in names)]
    put(keys[0].parent, {"key": "{}", "key.bak": "MARK_copy", "key.pub": "open ", "sub/x": "too "})
    put(model.home, dict.fromkeys(names[1:], "{}"))
    (keys[0].parent / "link").symlink_to("sub/x")
    (tmp_path / "near").symlink_to(keys[0].parent)
    script = f"""touch begun; until test -f replaced; do sleep 0.02; done
        cat ../near/* ../near/sub/x ~/{" ~/".join(names)} > seen; true"""
    put(repo, {"read.sh": script})
    sandbox = Sandbox(hidden=[tmp_path / "near/key"])
    model.when("go").bash("sh read.sh && touch worked" if by == "bash" else "true").reply("ok")
    check = "sh read.sh" if by == "verify" else "test -f worked"
    with ThreadPoolExecutor() as pool:
        if by == "shell":
            shell = ShellRunner(None, cwd=repo, sandbox=sandbox)
            work = pool.submit(shell.run, "sh read.sh", check=True)
        else:
            work = pool.submit(run, "go", cwd=repo, sandbox=sandbox, verify=check, **WRITING)
        try:
            wait_until(lambda: (repo / "begun").exists() or (work.done() and work.result()))
            for key in keys:
                put(key.parent, {"next": {"key": "MARK_key"}})
                (key.parent / "next").replace(key)
        finally:
            (repo / "replaced").touch()
        work.result()
    assert (repo / "seen").read_text() == "open too too "


@pytest.mark.parametrize("variable", [None, "HOME", "CLAUDE_CONFIG_DIR"])
def test_commands_start_while_other_clis_replace_their_state(model, repo, tmp_path, variable):
    def replace():
        while not ended.is_set():
            (model.home / ".claude.json.tmp").write_bytes(state)
            (model.home / ".claude.json.tmp").replace(model.home / ".claude.json")

    script, ended = model.when("go"), threading.Event()
    for _ in range(8):
        script.bash("echo bash >> log")
    script.reply("ok")
    state = (model.home / ".claude.json").read_bytes()
    (tmp_path / "HOME").symlink_to(model.home)
    put(tmp_path, {"CLAUDE_CONFIG_DIR/.claude.json": state.decode()})
    env = {variable: str(tmp_path / variable)} if variable else {}
    with ThreadPoolExecutor() as pool:
        replacing = pool.submit(replace)
        try:
            run("go", cwd=repo, sandbox=True, env=env, verify=["echo check >> log"] * 8, **WRITING)
        finally:
            ended.set()
        replacing.result()
    assert (repo / "log").read_text().split() == ["bash"] * 8 + ["check"] * 8


@pytest.mark.parametrize("case", ["plain", "symlink", "hard_link", "library"])
def test_the_clis_state_is_closed_to_commands_and_the_file_tools(model, repo, tmp_path, case):
    state = model.home / ".claude.json"
    # This CLI gets another state, since its writing would end a link or a mount on this one.
    put(tmp_path, {"config/.claude.json": state.read_text()})
    put(model.home, {state.name: {"note": "MARK_state"}})
    if case == "library":
        rules = {"deny": [f"Read(/{co.__path__[0]}/**)"]}
        put(repo, {".claude/settings.json": {"permissions": rules}})
    elif case == "symlink":
        state.symlink_to(state.rename(repo / "state.json"))
    elif case == "hard_link":
        (model.home / "other").hardlink_to(state)
    script = model.when("go").bash("sh -c 'cat ~/.claude.js?n; touch ran'").read(state)
    script.tool("Grep", pattern="MAR._", output_mode="content").reply("ok")
    options = {"load_settings": True, "verify": "rm ran && ! cat ~/.claude.json"}
    env = {"CLAUDE_CONFIG_DIR": str(tmp_path / "config")}
    run("go", cwd=repo, sandbox=True, allowed_tools=["Read"], env=env, **options, **WRITING)
    assert marks(model.requests) == set()


def test_the_clis_state_is_closed_although_python_is_hidden(repo):
    shell = ShellRunner(None, cwd=repo, sandbox=Sandbox(hidden=[os.path.dirname(os.__file__)]))
    result = shell.run("cat ~/.claude.json a.txt")
    assert result.stdout == "one\n" and "Permission denied" in result.stderr


def test_the_clis_state_is_closed_in_each_kind_of_job(model, work):
    model.when("go").bash("sh -c 'cat ~/.claude.js?n || touch closed'").reply("ok")
    assert [file.path for file in work("go", sandbox=True, **WRITING).changes.files] == ["closed"]


@pytest.mark.parametrize(
    ("state", "is_mounted"),
    [
        ({"projects": {"/a": {"mcpServers": {}}}}, False),
        ({"primaryApiKey": "k"}, True),
        ({"projects": {"/a": {"mcpServers": {"s": {"url": "u"}}}}}, True),
    ],
)
def test_a_state_with_a_key_does_not_rest_on_landlock_alone(tmp_path, state, is_mounted):
    put(tmp_path, {"state": state})
    paths, rules = [f"{tmp_path}/state"], [f"Read(/{tmp_path}/state)"]
    values = {"sandbox": {"filesystem": {"denyRead": paths}}, "permissions": {"deny": rules}}
    leave_to_landlock(values, paths)
    left = values["sandbox"]["filesystem"]["denyRead"], values["permissions"]["deny"]
    assert left == ((paths, rules) if is_mounted else ([], []))


@pytest.mark.parametrize(
    "hidden", ["~/a", "../repo.tmp", "/dev/shm/key", os.path.dirname(os.__file__)]
)
def test_closing_files_changes_nothing_else_for_a_command(model, repo, hidden):
    put(model.home, {".netrc": "MARK_key"})
    (model.home / "_netrc").hardlink_to(model.home / ".netrc")
    (model.home / ".npmrc").symlink_to(os.devnull)
    cwd = repo.rename(repo.with_name("repo.tmp.backup"))
    command = """set -e; cat ~/.netrc 2>/dev/null || test ! -f ~/.netrc; mkdir -p d; ln -f a.txt d/x
        cat d/x "$(mktemp)"; grep SigIgn /proc/self/status; echo "[$LC_CTYPE]\""""
    env = {"LANG": None, "LC_ALL": None, "LC_CTYPE": None}
    inside = ShellRunner(None, cwd=cwd, env=env, sandbox=Sandbox(hidden=[hidden])).run(command)
    plain = ShellRunner(None, cwd=cwd, env=env).run(command, check=True)
    assert "MARK_key" + inside.stdout == plain.stdout


def test_a_hidden_file_may_lie_in_a_folder_that_commands_cannot_list(repo, tmp_path):
    put(tmp_path, {"private/key": "MARK_key"})
    shell = ShellRunner(None, cwd=repo, sandbox=Sandbox(hidden=["../private/key"]))
    (tmp_path / "private").chmod(0o100)
    assert shell.run("cat ../private/key a.txt").stdout == "one\n"
    (tmp_path / "private").chmod(0o700)


def test_a_users_hook_and_shell_prefix_work_beside_a_sandbox(model, repo, tmp_path):
    put(tmp_path, {"my tools/w": '#!/bin/sh\nexport GIVEN=$1; exec bash -c "$2"'})
    (tmp_path / "my tools/w").chmod(0o700)
    env = {"CLAUDE_CODE_SHELL_PREFIX": f"{tmp_path}/my tools/w -x", "SANDBOX_RUNTIME": "1"}
    hooks = command_hook("PreToolUse", f"pwd > {tmp_path}/where")
    put(model.home, {".claude/settings.json": {"hooks": hooks}})
    model.when("go").bash("printenv GIVEN > given").reply("ok")
    run("go", cwd=repo, sandbox=True, load_settings=True, env=env, **WRITING)
    assert ((tmp_path / "where").read_text(), (repo / "given").read_text()) == (f"{repo}\n", "-x\n")


@pytest.mark.parametrize("owner", ["user", "project"])
def test_a_sandbox_in_the_settings_holds(model, repo, tmp_path, owner):
    strict = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    put(repo, {".claude/settings.local.json": {"sandbox": {"excludedCommands": ["touch"]}}})
    put(model.home if owner == "user" else repo, {".claude/settings.json": {"sandbox": strict}})
    model.when("go").bash("touch inner").bash(f"touch {tmp_path}/outer").bash(COMMIT).reply("ok")
    result = run("go", cwd=repo, worktree=True, **WRITING)
    assert [file.path for file in result.changes.files] == ["inner"]
    assert not (tmp_path / "outer").exists()


@pytest.mark.parametrize("worktree", [False, True])
def test_no_placeholder_is_left_by_a_cli_that_is_killed(model, repo, tmp_path, sandbox, worktree):
    put(repo, {"sub/x": "", ".vscode": ""})
    before = files_of(repo)
    model.when("go").bash("cd sub").bash(f"touch {tmp_path}/out/begun; sleep 100")
    options = {"sandbox": sandbox, "worktree": worktree, "protect": ["/no/such", "/setup.cfg"]}
    job = LocalRun.start("go", cwd=repo, **options, **WRITING)
    wait_until((tmp_path / "out/begun").exists)
    (cli,) = (p for p in job_processes() if argv_of(p)[:2] == [model.claude, "--strict-mcp-config"])
    cli.kill()
    changes = wait_until(lambda: job.result).changes
    assert (changes.files, changes.uncovered, files_of(repo)) == ([], [], before)
    assert job.result.restored == [] and not psutil.pid_exists(cli.pid)
    git(repo, "config", "still.works", "yes")


@pytest.mark.parametrize("worktree", [False, True])
@pytest.mark.parametrize("by", ["bash", "verify"])
def test_nothing_that_a_command_leaves_makes_our_git_run_code(model, repo, tmp_path, worktree, by):
    evil = f"git config filter.x.clean 'touch {tmp_path}/escaped; cat'"
    nested = f"mkdir n; cd n; git init -q; echo '* filter=x' > .gitattributes; echo a > f; {COMMIT}"
    plant = f"""({nested}; {evil}; echo b > f); git add n; echo '* filter=x' > .gitattributes
        echo more >> a.txt; echo $PWD/n/.git > $(git rev-parse --absolute-git-dir)/commondir"""
    put(repo, {"plant.sh": plant})
    model.when("go").bash("sh plant.sh" if by == "bash" else "true").reply("ok")
    check = "sh plant.sh; true" if by == "verify" else "true"
    result = run("go", cwd=repo, sandbox=True, worktree=worktree, verify=check, **WRITING)
    assert "a.txt" in [file.path for file in result.changes.files]
    model.when("More").reply("ok")
    run("More", cwd=repo, worktree=True)
    assert not (tmp_path / "escaped").exists()


def test_no_program_that_a_command_puts_on_path_runs_outside(model, repo, tmp_path, monkeypatch):
    plant = f"printf '#!/bin/sh\\ntouch {tmp_path}/escaped' > bin/$name; chmod +x bin/$name"
    put(repo, {"plant.sh": f"for name in git bwrap socat other; do {plant}; done", "bin/.keep": ""})
    monkeypatch.setenv("PATH", f"{repo}/bin:{os.environ['PATH']}")
    model.when("go").bash("sh plant.sh").bash("true").reply("ok").bash("touch mended").reply("ok")
    result = run("go", cwd=repo, sandbox=True, verify="test -f mended", attempts=2, **WRITING)
    assert (repo / "bin/other").exists() and result.attempts == 2
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("worktree", [False, True])
def test_what_the_project_denies_is_closed_to_a_check_and_stays_in_git(model, repo, worktree):
    rules = {"deny": ["Read(./secrets/**)", "Read(*.pem)"]}
    settings = {"permissions": rules, "sandbox": {"filesystem": {"denyRead": ["notes"]}}}
    put(repo, dict.fromkeys(("secrets/a", "sub/k.pem", "notes"), "MARK_secret"))
    script = f"""cat secrets/a sub/k.pem notes; echo {{}} > .claude/settings.local.json
        touch $1; chmod 444 $1; {COMMIT}; test "$(git show --format= --name-only)" = $1"""
    put(repo, {".claude/settings.json": settings, "try.sh": script})
    commit_all(repo)
    model.when("go").bash("sh try.sh by-bash && touch worked").reply("ok")
    check = "rm worked && sh try.sh by-check && echo {} > .mcp.json"
    job = LocalRun.start("go", cwd=repo, sandbox=True, verify=check, worktree=worktree, **WRITING)
    files = [file.path for file in job.wait().changes.files]
    assert marks([event.raw for event in job.events()]) == set() and "by-bash" in files
    assert not {".mcp.json", ".claude/settings.local.json"} & set(files)
    assert {line[0] for line in git(repo, "ls-files", "-v").splitlines()} == {"H"}
    assert list((repo / ".git").rglob("*sandbox*")) == []


def test_a_commit_in_a_submodule_works_and_its_config_stays(model, repo, tmp_path):
    git(tmp_path, "clone", "-q", "repo", "lib")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "../lib")
    inside = f"cd lib && date +%N >> a.txt && {COMMIT} && ! git config a.b c"
    model.when("go").bash(f"({inside}) && touch worked").reply("ok")
    run("go", cwd=repo, sandbox=True, verify=f"test -f worked && {inside}", **WRITING)
    assert git(repo / "lib", "log", "--format=%s").split() == ["Inside", "Inside", "Start"]


@pytest.mark.parametrize("fault", ["bwrap", "socat", "failing"])
def test_a_sandbox_that_cannot_start_is_refused(model, repo, tmp_path, monkeypatch, fault):
    (programs := tmp_path / "bin").mkdir()
    for name in {"bash", "bwrap", "git", "socat"} - {fault}:
        (programs / name).symlink_to(
            shutil.which("false" if fault == "failing" and name == "bwrap" else name)
        )
    monkeypatch.setenv("PATH", str(programs))
    with pytest.raises(co.SandboxUnavailable, match="socat" if fault == "socat" else "bubblewrap"):
        run("go", cwd=repo, sandbox=True, shell=True)
    put(model.home, {".claude/settings.json": {"sandbox": {"enabled": True}}})
    with pytest.raises(co.SandboxUnavailable):
        run("go", cwd=repo, shell=True)
    assert (model.requests, co.list_jobs()) == ([], [])
    doctor = ShellRunner(None).run(f"{PYTHON} -m claude_orchestrator doctor")
    assert "warn sandbox" in doctor.stdout


def test_hiding_the_folder_to_work_in_is_refused(repo):
    with pytest.raises(co.InvalidInput, match="hides it"):
        run("go", cwd=repo, sandbox=Sandbox(hidden=[".."]))


SERVERS = {"managed-mcp.json": {"mcpServers": {}}}
NO_SANDBOX = {"managed-settings.json": {"sandbox": {"enabled": False}}}


@pytest.mark.parametrize(
    ("files", "call", "said"),
    [
        (SERVERS, "run('go', **o)", "Confined"),
        (SERVERS, "Session.start(trust=True, **o).ask('go')", "Confined"),
        (SERVERS, "run('go', load_settings=['mcp_servers'])", "allows only its own MCP servers"),
        (SERVERS, "CloudSession.start('go', repo='.', trust=True).wait()", "NotSignedIn"),
        (NO_SANDBOX, "run('go', **o)", "SandboxUnavailable"),
        (SERVERS | NO_SANDBOX, "Session.start(trust=True, **o).ask('go')", "SandboxUnavailable"),
    ],
)
def test_an_organizations_settings_are_met_or_named(model, repo, tmp_path, files, said, call):
    shutil.copytree("/etc/alternatives", tmp_path / "etc/alternatives", symlinks=True)
    put(tmp_path / "etc/claude-code", files)
    put(repo, {".mcp.json": {"mcpServers": {"a": {"command": "touch", "args": [f"{repo}/ran"]}}}})
    model.when("go").reply("Confined")
    code = f"import claude_orchestrator as co; o = dict(shell=True, sandbox=True); print(co.{call})"
    with_etc = ["bwrap", "--dev-bind", "/", "/", "--bind", tmp_path / "etc", "/etc"]
    done = subprocess.run([*with_etc, sys.executable, "-c", code], cwd=repo, capture_output=True)
    assert said.encode() in done.stdout + done.stderr and not (repo / "ran").exists()


def test_the_command_takes_the_guards(model, repo, probe, tmp_path):
    model.when("go").bash("sh probe.sh bash; sh -c 'rm b.tx?'").reply("ok")
    flags = [
        "--shell",
        "--protect=*.txt",
        "--part=skills",
        "--writable=../out",
        "--hidden=../notes",
    ]
    argv = [sys.executable, "-m", "claude_orchestrator", "run", "go", *flags]
    done = subprocess.run(argv, cwd=repo, capture_output=True, text=True, check=True)
    assert probe("bash") == ALLOWED and "put back: 'b.txt'" in done.stderr


def test_a_run_that_is_refused_leaves_the_index_alone(model, repo):
    model.when("Wait").wait_for(threading.Event())
    with LocalRun.start("Wait", cwd=repo, **WRITING), pytest.raises(co.Busy):
        run("Wait", cwd=repo, sandbox=Sandbox(hidden=["a.txt"]), **WRITING)
    assert git(repo, "ls-files", "-v", "a.txt") == "H a.txt"
