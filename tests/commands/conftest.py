import json
import os
import subprocess

import pytest

from tests.commands.support import COMMAND


@pytest.fixture
def command(repo):
    """Runs the command, and gives its JSON, or else its stdout and stderr."""

    def call(*arguments, code=0, stdin=b"", cwd=repo, **env):
        done = subprocess.run(
            [*COMMAND, *arguments], cwd=cwd, input=stdin, capture_output=True, env=os.environ | env
        )
        assert done.returncode == code, (done.stdout, done.stderr)
        assert b"Traceback" not in done.stderr
        out = done.stdout.decode()
        return json.loads(out) if "--json" in arguments else (out, done.stderr.decode())

    return call
