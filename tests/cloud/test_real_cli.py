"""The paths that the real CLI can show without an account."""

import json
from shlex import quote

import pytest

from claude_orchestrator import CloudSession, errors
from tests.support import job_processes

pytestmark = [pytest.mark.wiring, pytest.mark.contract]


def test_an_untrusted_folder_is_an_error_and_stays_untrusted(repo, model):
    with pytest.raises(errors.NotTrusted, match=r"Trust this folder|Quick safety check"):
        CloudSession.start("Fix it", repo=repo).wait()
    assert '"hasTrustDialogAccepted": true' not in (model.home / ".claude.json").read_text()
    assert job_processes() == []


def test_trust_is_accepted_and_the_repositorys_hooks_run_only_if_asked(repo, model):
    # A CLI that is signed out may exit before its start hook has run. It waits for its end hook.
    hook = {"type": "command", "command": "touch hooked", "timeout": 60}
    hooks = {event: [{"hooks": [hook]}] for event in ("SessionStart", "SessionEnd")}
    (repo / ".claude").mkdir()
    (repo / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    for options in ({"trust": True}, {"load_settings": True}):
        with pytest.raises(errors.NotSignedIn, match=r"claude\.ai sign-in") as raised:
            CloudSession.start("--version", repo=repo, **options).wait()
        assert raised.value.result.exit_code == 1
        assert (repo / "hooked").exists() == ("load_settings" in options)
    assert model.requests == []


def test_sending_and_inspecting_need_a_sign_in(cloud, model):
    session = CloudSession.attach("session_01abc", claude=model.claude)
    with pytest.raises(errors.NotSignedIn, match="send the message"):
        session.send("Hello")
    with pytest.raises(errors.NotSignedIn, match="fetch the session"):
        session.wait_for_pull_request(repo="acme/app")
    assert model.requests == []


def test_a_wrapper_that_takes_the_terminal_away_is_named(repo, tmp_path, model):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(
        f'#!/bin/bash\nset -o pipefail\n{quote(model.claude)} "$@" </dev/null | cat\n'
    )
    wrapper.chmod(0o755)
    with pytest.raises(errors.CliUnavailable, match="interactive terminal") as raised:
        CloudSession.start("Fix it", repo=repo, claude=wrapper).wait()
    assert raised.value.code == "PTY_UNAVAILABLE"
