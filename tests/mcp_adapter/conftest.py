import contextlib
import os

import pytest

from tests.interactive.conftest import socket, trusted
from tests.mcp_adapter.clients import in_memory

__all__ = ["socket", "trusted"]


@pytest.fixture(autouse=True)
def no_shell_settings(model):
    """The scripted model puts the environment back afterwards."""
    for name in [name for name in os.environ if name.startswith(("BASH_MCP_", "AUTOPOIESIS"))]:
        del os.environ[name]


@pytest.fixture
def serve(model):
    """Starts a server in memory with these flags and variables, and returns its client."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **variables: stack.enter_context(in_memory(*flags, **variables))


@pytest.fixture
def mcp(serve, repo):
    return serve(CLAUDE_MCP_LOCAL_ROOTS=repo, CLAUDE_MCP_TRUST_CWD=1)
