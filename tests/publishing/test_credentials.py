"""git gets its credentials from the user's helpers or from gh, and never from a prompt."""

import http.server
import os
import threading

import pytest

import claude_orchestrator as co
from claude_orchestrator.workspace.remotes import unattended
from tests.publishing.support import work
from tests.support import git

pytestmark = pytest.mark.slow


class AskingForPassword(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="GitHub"')
        self.end_headers()

    def log_message(self, *_):
        pass


def test_gh_answers_when_the_users_own_helper_does_not(github, repo):
    def password():
        asked = b"protocol=https\nhost=github.com\n\n"
        return unattended(repo).text("credential", "fill", stdin=asked).rpartition("=")[2]

    assert password() == os.environ["GH_TOKEN"]
    git(repo, "config", "credential.helper", "!echo username=me; echo password=own #")
    assert password() == "own"


def test_a_push_that_needs_a_password_asks_nobody(model, checkout, tmp_path, monkeypatch):
    result, asker = work(model, checkout), tmp_path / "ask"
    asker.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    asker.chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(asker))
    git(checkout, "config", "core.askPass", str(asker))
    with http.server.HTTPServer(("127.0.0.1", 0), AskingForPassword) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = f"url.http://127.0.0.1:{server.server_port}/.pushInsteadOf"
        git(checkout, "config", rule, "https://github.com/")
        with pytest.raises(co.GitHubError, match="fork workflow"):
            result.publish()
        server.shutdown()
    assert not (tmp_path / "asked").exists()
