"""What flags and batch files come to, with nothing started."""

import io
import json
import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import claude_orchestrator as co
from claude_orchestrator.commands.batch_file import read_batch
from claude_orchestrator.commands.main import main
from claude_orchestrator.commands.placeholders import filled
from claude_orchestrator.commands.plain_options import plain_options
from tests.support import PROJECT, git, put

PORT = """\
name = "port"
prompt = '''
Port {item} to the café's API.
Keep {braces}.'''
each = ["src/**/*.py"]  # globs
permission_mode = "acceptEdits"
verify = "test -e tests/test_{stem}.py"
"""


@pytest.fixture
def dry_run(repo, monkeypatch, capsys):
    """Gives the tasks of a file, or with `code=2` the message that refuses it."""
    put(repo, {"src/a.py": "", "src/deep/b c.py": "", "src/.hidden.py": "", "src/note.md": ""})
    monkeypatch.chdir(repo)

    def call(content, *flags, code=0, stdin=b""):
        put(repo, {"port.toml": content})
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        dry = [] if code else ["--dry-run"]
        ended = main(["batch", "run", "port.toml", "--json", *dry, *flags])
        said = json.loads(capsys.readouterr().out)
        assert ended == code, said
        assert (co.list_jobs(), co.Batch.list()) == ([], [])
        return said["error"]["message"] if code else said["tasks"]

    return call


def names(tasks):
    return [task["name"] for task in tasks]


def test_each_item_becomes_a_task(dry_run):
    first, second = dry_run(PORT)
    assert (first["name"], first["status"]) == ("src/a.py", "run")
    assert second["prompt"] == "Port src/deep/b c.py to the café's API.\nKeep {braces}."
    assert second["verify"] == ["test -e tests/test_'b c'.py"]
    assert [task["status"] for task in dry_run(PORT, "--limit", "1")] == ["run", "pending"]


def test_the_files_in_the_manual(dry_run):
    page = (PROJECT / "docs/batch-files.md").read_text()
    of_items, of_tables = re.findall(r"^```toml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert len(dry_run(of_items)) == 2 and dry_run(of_tables)[1]["after"] == ["schema"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_batch(dry_run, encoding):
    assert dry_run(PORT.replace("\n", "\r\n").encode(encoding)) == dry_run(PORT)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PORT + "max_turn = 3", "Unknown key 'max_turn'. Did you mean 'max_turns'?"),
        (PORT + "max-turns = 3", "Did you mean 'max_turns'?"),
        (PORT + "on_event = 'print'", "Unknown key 'on_event'"),
        (PORT + "max_turns = '3'", "max_turns must be a whole number"),
        (PORT + "timeout = 2026-01-01", "timeout must be a number"),
        (PORT + "shell = 'yes'", "shell must be"),
        (PORT + "protect = 'tests/'", "protect must be a list"),
        (PORT + "protect = '{item}'", "protect must be a list"),
        (PORT + "concurrency = 0", "concurrency must be above zero"),
        (PORT + "output = 'text'", "output must be a dict"),
        (PORT + "cwd = 'nowhere'", "cwd"),
        (PORT + "sandbox = {writeable = ['x']}", "sandbox has the unknown key 'writeable'"),
        (PORT + "[agents.a]\nprompt = 'x'", "agents.a lacks the key 'description'"),
        (PORT + "[metadata]\nday = 2026-01-01", "metadata must be JSON"),
        (PORT + "[[tasks]]\nprompt = 'x'\nlimit = 1", "number 1: The key 'limit' is the batch's"),
        (PORT + "[[tasks]]\nname = 'x'", "prompt is missing"),
        (PORT + "[[tasks]]\nprompt = 'x'", "Give it its own verify"),
        (PORT + "[tasks]\nprompt = 'x'", "tasks must be a list"),
        (PORT.replace('["src/**/*.py"]', '["src/*.py", "lib/*"]'), "each has 'lib/*', which match"),
        (PORT.replace('["src/**/*.py"]', r"['src\*.py']"), "Write '/' between folders"),
        (PORT.replace('["src/**/*.py"]', "[1]"), "each must be"),
        (PORT.replace('["src/**/*.py"]', "[]"), "each leaves no item"),
        (PORT.replace('"port"', '"port-{stem}"'), "name is the whole batch's"),
        (PORT.replace('"port"', "“port”"), "line 1"),
        (PORT.replace("each = ", "each =\xa0"), r"""(at line 5, column 7): 'each =\xa0["src"""),
        (PORT.replace("test_{stem}", "${stem}"), "may mean two things"),
        (PORT.encode("cp1252"), "not UTF-8 text (line 3)"),
        ("each = 'src/*'", "each needs a prompt"),
        ("each = 'src/*'\nprompt = 'Port {file}'", "Put {item} in the prompt"),
        ("prompt = 'Port {item}'", "There is no task to run"),
        ("after = 'x'\n[[tasks]]\nprompt = 'x'", "after is for the tasks of each"),
        (PORT.replace('"src/**/*.py"', '"src/*", "!scr/*"'), "each has '!scr/*', which match"),
        (PORT.replace("src/**/*.py", "{1..100000}"), "each has braces"),
        (PORT.replace('"src/**/*.py"', '"src/*", "!{1..100000}"'), "each has braces"),
        ("", "There is no task to run"),
        ("a = " + "[" * 5000, "not TOML"),
        ("[[tasks]]\nprompt = 'x'\nafter = 'nobody'", "nobody"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_bad_file_names_the_key_and_starts_nothing(dry_run, content, words):
    assert words in dry_run(content, code=2)


def test_globs_leave_out_what_git_ignores_unless_nothing_else_matches(dry_run, repo):
    put(repo, {".gitignore": "venv/\n*.log\n", "venv/lib/x.py": "", "-f.py": "", "x.log": ""})
    put(repo, {"app/[id].tsx": "", "app/i.tsx": ""})
    put(repo, {"vendor/lib/v.py": ""})
    git(repo / "vendor/lib", "init")
    for name in ("up", "again"):
        (repo / "src" / name).symlink_to("..")

    def items(*globs):
        return names(dry_run(PORT, *(f"--each={glob}" for glob in globs)))

    assert items("**/*.py") == ["./-f.py", "src/a.py", "src/deep/b c.py"]
    assert items("*.log", "app/[id].tsx", "./x.log") == ["x.log", "app/[id].tsx"]
    assert items("src/**/*.{md,py}", "!src/deep/") == ["src/a.py", "src/note.md"]
    assert items(f"{repo}/app/*", "!./app/[id].tsx") == ["app/i.tsx"]
    assert items("app/**") == ["app/[id].tsx", "app/i.tsx"]
    assert names(dry_run(PORT.replace("src/**/", ""), "--cwd", "src")) == ["a.py"]


@pytest.mark.parametrize(
    "stdin",
    [b"a; rm b\n{stem}\n", b"\xef\xbb\xbf a; rm b \r\n\r\n{stem}", b"a; rm b\0{stem}\0" * 2],
)
def test_items_on_stdin(dry_run, stdin):
    first, second = dry_run(PORT, "--each", "-", stdin=stdin)
    assert shlex.split(first["verify"][0]) == ["test", "-e", "tests/test_a; rm b.py"]
    assert second["prompt"].startswith("Port {stem} to")
    assert "no item came on stdin" in dry_run(PORT, "--each", "-", code=2)
    assert "control character" in dry_run(PORT, "--each", "-", code=2, stdin=b"\x1b[2J")


def test_paths_on_stdin_lead_into_the_worktree(dry_run, repo):
    paths = f"{repo}/src/a.py\n./src/note.md\n./a.txt\nhttps://example.com/a\n".encode()
    tasks = dry_run(PORT + "protect = ['{item}']", "--each=-", "--each=!*.txt", stdin=paths[:-22])
    assert names(tasks) == ["src/a.py", "src/note.md"]
    assert names(dry_run(PORT, "--each=-", stdin=paths))[-1] == "https://example.com/a"


def test_a_flag_reaches_a_task_that_sets_the_option_too(dry_run):
    content = "[[tasks]]\nprompt = 'x'\nname = 'own'\nverify = 'true'"
    (task,) = dry_run(content, "--verify=false", "--name=all")
    assert (task["name"], task["verify"]) == ("own", ["true", "false"])


def test_a_dry_run_checks_the_base(dry_run, capsys):
    dry_run(PORT, "--base=main")
    assert main(["batch", "run", "port.toml", "--dry-run", "--base=nope"]) != 0
    assert "nope" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words",
    [["wait", "port"], ["batch", "show", "batch_0"], ["watch", "--limit=-1"], ["cancel", "last"]],
)
def test_advice_is_for_a_shell(repo, monkeypatch, capsys, words):
    monkeypatch.chdir(repo)
    assert main(words) != 0
    assert not re.search(r"\(\)|None", capsys.readouterr().err)


def test_tables_and_flags_become_the_options_of_run_many(repo):
    content = """
        timeout = "none"
        only_if = "true"
        verify = "make test"
        protect = ["tests/"]
        sandbox = {hidden = ["secret"]}
        policy = {roots = ["/"], sandbox = {domains = ["pypi.org"]}}
        [[tasks]]
        name = "first"
        prompt = "Keep {item}"
        role = {name = "r", instructions = "Read"}
        [[tasks]]
        prompt = "Go on"
        after = "first"
        output = {type = "object"}
        agents.helper = {description = "d", prompt = "p"}
    """
    put(repo, {"two.toml": content})
    flags = {"protect": ["docs/"], "verify": ["make lint"], "sandbox": {"hidden": ["key"]}}
    (first, second), options = read_batch(str(repo / "two.toml"), flags)
    assert options == {
        "name": "two",
        "timeout": None,
        "verify": ["make test", "make lint"],
        "protect": ["tests/", "docs/"],
        "sandbox": co.Sandbox(hidden=["secret", "key"]),
        "policy": co.Policy(roots=["/"], sandbox=co.Sandbox(domains=["pypi.org"])),
    }
    assert (first.prompt, first.only_if) == ("Keep {item}", "true")
    assert first.options == {"role": co.Role("r", "Read")}
    assert (second.after, second.output) == (["first"], {"type": "object"})
    assert second.options == {"agents": {"helper": co.Agent("d", "p")}}


@pytest.mark.parametrize(
    ("words", "declared", "not_data"),
    [
        (["run"], co.RunOptions, {"on_event", "functions", "hooks"}),
        (["follow-up"], co.RunOptions, {"on_event", "functions", "hooks"}),
        (["publish"], co.PublishOptions, set()),
        (
            ["batch", "run"],
            co.BatchOptions,
            {"on_event", "functions", "hooks", "on_outcome", "cluster"},
        ),
    ],
)
def test_every_option_that_is_plain_data_has_a_flag(capsys, words, declared, not_data):
    with pytest.raises(SystemExit):
        main([*words, "--help"])
    listed = {word.strip(",") for word in capsys.readouterr().out.split()}
    wanted = declared.__annotations__.keys() - not_data
    assert plain_options(declared).keys() - {"output"} == wanted - {"output"}
    assert {f"--{name.replace('_', '-')}" for name in wanted} <= listed


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--env", "TOKEN"], "--env takes KEY=VALUE"),
        (["--output", "@missing.json"], "missing.json cannot be read"),
        (["--metadata", "[1]"], "no JSON object"),
        (["--max-turns", "1.5"], "max_turns must be a whole number"),
        (["--timeout", "0"], "pass 'none'"),
        (["--questions"], "With --questions someone must answer. Add --approve wait,"),
        (["--no-worktree"], "Leave out --no-worktree"),
    ],
)
def test_a_bad_flag_is_named(dry_run, flags, words):
    assert words in dry_run(PORT, *flags, code=2)


def test_an_item_is_no_pattern():
    assert filled("protect", ["{item}"], "app/[id]/*.tsx") == [r"app/\[id\]/\*.tsx"]
    assert filled("allowed_tools", ["Edit({item})"], "a b.py") == ["Edit(a b.py)"]
    with pytest.raises(co.InvalidInput, match="would be a pattern"):
        filled("disallowed_tools", ["Edit({item})"], "[id].tsx")


# Each prints the item, once.
SHOWING = [
    "printf %s {item}",
    "printf %s '{item}'",
    'printf %s "{item}"',
    """printf %s "$(printf %s {item})" """,
    """printf %s "$(printf %s "{item}")" """,
    """: "it's" 'a"b$' \\' "${X:-y}" $((1 + 2)); printf %s {item}""",
    "# don't {item}\n(printf %s {item}) | cat",
    """sh -c 'printf %s "$1"' _ {item}""",
    'printf %s "$(cat <<< {item})"',
    "printf %s $UNSET{item}",
    'printf %s "$UNSET{item}"',
    "env watch=eval printf %s {item}",
    'printf "%.0s%s" "a {item} b" {item} || true',
    "case a in a) printf %s {item};; esac",
]


@settings(max_examples=40)
@given(st.text(alphabet="a; '\"$`\\(){}*?[]#!&|<>~=-é", min_size=1, max_size=12))
def test_an_item_stays_one_word_for_real_bash(item):
    script = "\necho\n".join(filled("verify", SHOWING, item))
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert (done.stdout.split("\n"), done.stderr) == ([item] * len(SHOWING), "")


@pytest.mark.parametrize(
    "template",
    [
        "sh -c 'cat {item}'",
        'env A=1 /bin/bash -ec "cat {item}"',
        "python3 -c 'import {stem}'",
        "echo $(eval cat {item})",
        "cat <<EOF\n{item}\nEOF",
        "echo `cat {item}`",
        'echo "${X:-{item}}"',
        "echo $(( {item} ))",
        "echo $'{item}'",
        "echo \\{item}",
        "bash -cx -- 'cat {item}'",
        '"$SHELL" 2>&1 -c \\\n "cat {item}"',
        "sh -c 'cat '{item}",
        "echo 'cat {item}' | sh",
        "bash <<< 'cat {item}'",
        "flock l -c 'cat {item}'",
        """node --eval 'require("{item}")'""",
    ],
)
def test_where_quoting_cannot_hold_only_a_plain_item_is_taken(template):
    assert filled("setup", template, "a_b") == template.replace("{item}", "a_b").replace(
        "{stem}", "a_b"
    )
    with pytest.raises(co.InvalidInput, match="cannot be quoted safely"):
        filled("setup", template, "a; rm b")
