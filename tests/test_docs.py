"""The code in the README and the docs runs, and their links lead somewhere."""

import ast
import contextlib
import json
import os
import re
import subprocess
import sys
import tomllib

import pytest

import claude_orchestrator as co
from claude_orchestrator import testing
from claude_orchestrator.testing import ScriptedCloud, ScriptedGitHub
from tests.commands.support import questions
from tests.publishing.support import IDENTITY
from tests.support import PROJECT, commit_all, git, put, wait_until

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]
TUTORIAL, RECIPES = PROJECT / "docs/tutorial.md", PROJECT / "docs/recipes.md"
# The other lines install something, start a server or talk to one. Only their syntax is checked.
RUNNABLE = re.compile(r'(^|\| )claude-orchestrator |^(python|cp) "\$EXAMPLES/')


def with_our_programs():
    """The environment as it is now, with this Python's programs on PATH."""
    return os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}


def fenced(page):
    """The language and the text of each code block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def blocks(page, language):
    return [text for kind, text in fenced(page) if kind == language]


def commands_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return list(filter(RUNNABLE.search, lines))


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(PROJECT)))


@pytest.mark.slow
@for_each([page for page in PAGES if blocks(page, "python") and page not in (TUTORIAL, RECIPES)])
def test_the_code_runs(model, repo, page):
    model.when("").reply("Done")
    model.when("List the defects").output([{"file": "a.txt", "problem": "None"}])
    model.when("Drop Python 3.9").write("test_new.py", "def test_new(): pass\n").reply("Dropped")
    script = repo.parent / "page.py"
    script.write_text("\n".join(blocks(page, "python")))
    with contextlib.ExitStack() as services:
        if page.name == "cloud.md":
            services.enter_context(ScriptedCloud(["owner/name"]))
        if page.name in ("pull-requests.md", "README.md"):
            model.when("Port the parser").write("parser.py", "").reply("Ported")
            github = services.enter_context(ScriptedGitHub())
            for name in ("acme/api", "acme/web"):
                github.add_repository(name).check("tests")
        done = subprocess.run(
            [sys.executable, script],
            cwd=repo.parent,
            env=with_our_programs(),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        if page.name == "README.md":
            assert [pull.state for pull in github.pulls] == ["merged"] * 2, done.stderr


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows_when_pasted_into_python(tmp_path):
    """It gets no variable of the test's own scripted model, and an empty HOME."""
    shown = []
    for kind, text in fenced(TUTORIAL):
        if kind == "python":
            shown.append("")
        elif kind == "text":
            shown[-1] += text
    # The prompt would also echo the value of each expression, which the page does not show.
    pasted = "import sys; sys.ps1 = sys.ps2 = ''; sys.displayhook = lambda value: None\n"
    pasted += "".join(f"{code}\nprint(end='\\f')\n" for code in blocks(TUTORIAL, "python"))
    (home := tmp_path / "home").mkdir()
    done = subprocess.run(
        [sys.executable, "-q", "-i"],
        input=pasted,
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert not re.search("Traceback|SyntaxError", done.stderr), done.stderr
    assert done.stdout.split("\f") == [*shown, ""], done.stderr
    assert "refund.py" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.timeout(300)
@for_each(list(filter(commands_in, PAGES)))
def test_the_commands_run(model, scripted_github, tmp_path, page):
    checkout = project_for(page, scripted_github, tmp_path / "checkout")
    with open(model.home / ".gitconfig", "a") as config:
        config.write(IDENTITY)
    model.when("").reply("Done")
    for n, prompt in enumerate(["Fix the", "src/a.py", "Add a --verbose", "Replace the dep"]):
        model.when(prompt).write(f"done-{n}.txt", "Done\n").reply("Done")
    model.when("Review what").output([])
    model.when("Review the latest").output({"approved": True, "comments": ""})
    asking = model.when("Add a database").tool("AskUserQuestion", questions("Which?"))
    asking.write("db.py", "").write("schema.sql", "").reply("Added")
    env = with_our_programs() | {"EXAMPLES": str(PROJECT / "examples")}

    for line in commands_in(page):
        if line.startswith("claude-orchestrator answer"):
            wait_until(lambda: co.Job.attach(co.list_jobs()[0].job_id).pending)
        argv = ["bash", "-o", "pipefail", "-c", line]
        done = subprocess.run(argv, cwd=checkout, env=env, input="", capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"


def project_for(page, github, folder):
    """A checkout with the files that the manual's commands name, and the page's own TOML files."""
    files = {
        ".gitignore": "__pycache__/\n",
        "requirements.txt": "httpx==0.27.2\n",
        "src/a.py": "n = 1\n",
        "tests/test_a.py": "def test_a(): pass\n",
    }
    api, _ = remotes = [github.add_repository(name, files) for name in ("acme/api", "acme/web")]
    for remote in remotes:
        remote.check("tests")
    api.clone(folder)
    git(folder, "switch", "-qc", "work")
    put(folder, {"src/a.py": "n = 2\n"})
    commit_all(folder)
    put(folder, {"build.log": "Failed\n", "prompt.md": "Explain\n", "bump.toml": 'prompt = "Bump"'})
    for text in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)\n", text):
            put(folder, {named[1]: text})
    with open(folder / ".git/info/exclude", "a") as excluded:
        excluded.write("*.log\n*.md\n*.toml\n*.html\n")
    return folder


@pytest.mark.slow
def test_every_block_is_valid_in_its_language():
    def bash(text):
        subprocess.run(["bash", "-n"], input=text, text=True, check=True)

    parsers = {"sh": bash, "toml": tomllib.loads, "json": json.loads, "python": ast.parse}
    for page in PAGES:
        for kind, text in fenced(page):
            assert kind in (*parsers, "text"), f"{page.name} has a block that no test reads"
            parsers.get(kind, str)(text)


def test_the_recipes_quote_every_example_as_it_is():
    """test_examples.py runs the examples themselves."""
    quote = r"^From \[.*\]\(\.\./examples/(.*)\):\n\n```\w+\n((?s:.*?))\n```"
    quotes = re.findall(quote, RECIPES.read_text(), re.MULTILINE)
    assert len(quotes) == len([kind for kind, _ in fenced(RECIPES) if kind != "sh"])
    for name, code in quotes:
        source = (PROJECT / "examples" / name).read_text()
        if name.endswith(".ipynb"):
            source = "\n".join("".join(cell["source"]) for cell in json.loads(source)["cells"])
        assert f"\n{code}\n" in f"\n{source}\n", name
    for path in PROJECT.glob("examples/**/*.*"):
        if path.suffix in (".py", ".ipynb", ".toml", ".yml") and path.parent.name[0] != ".":
            assert f"(../{path.relative_to(PROJECT)})" in RECIPES.read_text()


def test_the_reference_has_each_public_name_once():
    pages = "".join(page.read_text() for page in PROJECT.glob("docs/reference/*.md"))
    shown = re.findall(r"^::: claude_orchestrator\.(\S+)", pages, re.MULTILINE)
    assert sorted(shown) == sorted([*co.__all__, *(f"testing.{n}" for n in testing.__all__)])


@for_each(PAGES)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_error_code_is_documented():
    source = "".join(path.read_text() for path in PROJECT.glob("claude_orchestrator*/**/*.py"))
    codes = set(re.findall(r'\bcode ?= ?"([A-Z_]+)"', source))
    documented = set(re.findall(r"`([A-Z_]+)`", (PROJECT / "docs/errors.md").read_text()))
    assert len(codes) > 50 and codes - documented == set()
