"""`demo --campaign`. The plain demo is in test_commands.py."""

import re
import socket
from pathlib import Path
from urllib.parse import unquote

import pytest

from tests.support import files_of, put

pytestmark = pytest.mark.slow


def test_it_ends_in_merged_pull_requests_and_leaves_only_the_report(command, repo, tmp_path):
    home, temporary = tmp_path / "home", tmp_path / "tmp"
    # With these settings no commit could be signed, and nothing could be pushed.
    settings = "[commit]\ngpgsign = true\n[gpg]\nprogram = false\n[protocol]\nallow = never\n"
    put(home, {".gitconfig": settings, ".config/gh/hosts.yml": "not: [valid"})
    temporary.mkdir()
    before = files_of(home), files_of(repo, skip=())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        users_own = {
            "HOME": str(home),
            "CLAUDE_ORCHESTRATOR_HOME": str(home / "store"),
            "GIT_CONFIG_GLOBAL": str(home / ".gitconfig"),
            "GIT_DIR": str(repo / ".git"),
            "GH_CONFIG_DIR": str(home / ".config/gh"),
            "ANTHROPIC_BASE_URL": address,
            "OTEL_EXPORTER_OTLP_ENDPOINT": address,
        }
        out, _ = command("demo", "--campaign", TMPDIR=str(temporary), **users_own)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

    story = [
        "scripted",
        "changed app.py and requirements.txt; the tests passed on attempt 2",
        "skipped with no model call",
        "acme/billing: its checks failed",
        "acme/billing: repair 1 is pushed",
        "acme/billing  merged, checks passed, repairs 1",
        "acme/billing  shop-client==2.0",
    ]
    places = [out.index(words) for words in story]
    assert places == sorted(places) and out.count("merged, checks passed") == 3
    report = Path(unquote(re.search(r"file://(\S+)", out)[1]))
    assert "https://github.example.com/acme/billing/pull/1" in report.read_text()
    assert set(temporary.rglob("*")) == {report.parent, report}
    assert (files_of(home), files_of(repo, skip=())) == before


def test_without_gh_it_says_what_to_do_before_anything_else(command):
    out, err = command("demo", "--campaign", code=1, PATH="/nowhere")
    assert out == "" and err.startswith("GH_NOT_FOUND") and "Install the GitHub CLI" in err
