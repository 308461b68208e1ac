"""The package as users install it and as their type checkers see it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import PROJECT, commit_all, git

pytestmark = [pytest.mark.tooling, pytest.mark.timeout(900)]


@pytest.fixture(autouse=True)
def model():
    """pip needs the real HOME for its settings, and the demo isolates itself."""


def call(*argv, cwd):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demos_run_from_an_install_outside_the_checkout(tmp_path, source):
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, PROJECT, cwd=tmp_path)
        address = next(tmp_path.glob("*.whl")).as_uri()
    else:
        copy = tmp_path / "source"
        for name in git(PROJECT, "ls-files", "-co", "--exclude-standard").splitlines():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(PROJECT / name, copy / name)
        git(copy, "init", "-q")
        commit_all(copy)
        # An older pip refuses such an address without a host.
        address = f"git+file://localhost{copy}"
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    call("venv/bin/pip", "install", f"claude-orchestrator-sdk[claude] @ {address}", cwd=tmp_path)
    outcome = json.loads(call("venv/bin/claude-orchestrator", "demo", "--json", cwd=tmp_path))
    assert outcome["tests_pass"]["applied"] and outcome["result"]["argv"][0].startswith(
        str(tmp_path)
    )
    demo = ("venv/bin/claude-orchestrator", "demo", "--campaign", "--json")
    campaign = json.loads(call(*demo, cwd=tmp_path))
    report = Path(campaign["report"])
    page = report.read_text()
    shutil.rmtree(report.parent)
    assert [task["pull_state"] for task in campaign["tasks"]].count("merged") == 3
    assert "<style>" in page and "acme/billing" in page


def test_mypy_sees_the_types_and_flags_the_mistakes():
    assert "Success" in call(sys.executable, "-m", "mypy", "tests/typing/usage.py", cwd=PROJECT)


def test_pyright_sees_the_types_and_flags_the_mistakes(tmp_path):
    shutil.copy(PROJECT / "tests/typing/usage.py", tmp_path)
    config = {"typeCheckingMode": "strict", "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(config))
    said = call(sys.executable, "-m", "pyright", "--pythonpath", sys.executable, cwd=tmp_path)
    assert "0 errors" in said
