import functools
import json
import shutil
import subprocess

import pytest

from claude_orchestrator import Session


@pytest.fixture
def socket(model):
    """A private tmux server's socket, in a folder whose path is short enough for one."""
    path, tmux = model.home / "tmux", shutil.which("tmux")
    yield path
    subprocess.run([tmux, "-S", path, "kill-server"], capture_output=True)


@pytest.fixture
def trusted(model, repo):
    """The repository, already trusted, with a model that answers anything."""
    config = model.home / ".claude.json"
    projects = {"projects": {str(repo): {"hasTrustDialogAccepted": True}}}
    config.write_text(json.dumps(json.loads(config.read_text()) | projects))
    model.when().reply("Done")
    return repo


@pytest.fixture
def blocking_hooks(trusted):
    """The project's hooks block prompts with "secret" unless `allow` exists.

    They block compaction once `block` exists.
    """
    block = "{ echo Not $((6 * 7)) >&2; exit 2; }"
    commands = {
        "UserPromptSubmit": f"[ -e allow ] || ! grep -q 'a secret' || {block}",
        "PreCompact": "[ ! -e block ] || exit 2",
    }
    hooks = {e: [{"hooks": [{"type": "command", "command": c}]}] for e, c in commands.items()}
    (trusted / ".claude").mkdir()
    (trusted / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))


@pytest.fixture
def start(trusted):
    """Starts a session on a pty. The model's fixture stops those that are left."""
    return functools.partial(Session.start, cwd=trusted)


@pytest.fixture
def start_in_tmux(start, socket):
    return functools.partial(start, tmux=True, tmux_socket=socket)


@pytest.fixture(params=["start", "start_in_tmux"])
def start_anywhere(request):
    return request.getfixturevalue(request.param)
