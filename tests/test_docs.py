"""The code in the README and the docs runs, and their links lead somewhere."""

import contextlib
import re
import subprocess
import sys

import pytest

from claude_orchestrator.testing import ScriptedCloud, ScriptedGitHub
from tests.support import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/**/*.md"))]


def code_in(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(code_in, PAGES)), ids=lambda page: page.name)
def test_the_code_runs(model, repo, page):
    model.when("").reply("Done")
    model.when("List the defects").output([{"file": "a.txt", "problem": "None"}])
    script = repo.parent / "page.py"
    script.write_text(code_in(page))
    with contextlib.ExitStack() as services:
        if page.name == "cloud.md":
            services.enter_context(ScriptedCloud(["owner/name"]))
        if page.name == "pull-requests.md":
            model.when("Port the parser").write("parser.py", "").reply("Ported")
            github = services.enter_context(ScriptedGitHub())
            for name in ("acme/api", "acme/web"):
                github.add_repository(name).check("tests")
        done = subprocess.run(
            [sys.executable, script], cwd=repo.parent, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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
