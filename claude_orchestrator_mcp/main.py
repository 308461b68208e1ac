"""The `claude-orchestrator-mcp` command."""

from __future__ import annotations

import argparse
import importlib.util
import logging
import os
import sys
from collections.abc import Sequence

from claude_orchestrator import OrchestratorError, __version__
from claude_orchestrator_mcp.settings import DEFAULT_TOOLSETS, TOOLSETS, read_settings

PROGRAM = "claude-orchestrator-mcp"
_NO_EXTRA = (
    "The server needs the `mcp` extra. In a checkout of claude-orchestrator-sdk, run: "
    "pip install '.[mcp]'"
)


def main(argv: Sequence[str] | None = None) -> int:
    flags = parser().parse_args(argv)
    try:
        settings = read_settings(flags, os.environ)
        # Jobs and commands inherit this environment, and must not see the token.
        os.environ.pop("CLAUDE_MCP_TOKEN", None)
        if importlib.util.find_spec("mcp") is None:
            _say(_NO_EXTRA)
            return 2
        logging.basicConfig(level=settings.log_level, format="%(levelname)s %(name)s: %(message)s")
        for warning in settings.warnings():
            _say(f"warning: {warning}")

        from claude_orchestrator_mcp.server import build_server, serve_stdio

        if settings.http:
            from claude_orchestrator_mcp.http import serve_http

            serve_http(build_server(settings), settings.http, _say)
        else:
            serve_stdio(build_server(settings))
    except OrchestratorError as error:
        _say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        prog=PROGRAM,
        description="An MCP server that hands work to Claude Code.",
        epilog="A flag wins over its variable. docs/mcp.md lists every variable.",
    )
    flags.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    flags.add_argument(
        "--toolsets",
        metavar="A,B",
        nargs="+",
        help=f"any of {', '.join(TOOLSETS)}, or all (default: {','.join(DEFAULT_TOOLSETS)})",
    )
    flags.add_argument(
        "--roots",
        metavar="FOLDER",
        nargs="*",
        help="where local and interactive work is allowed (default: CLAUDE_MCP_LOCAL_ROOTS)",
    )
    flags.add_argument("--transport", help="stdio (default) or http")
    flags.add_argument("--host", help="the address that HTTP listens on (default: 127.0.0.1)")
    flags.add_argument("--port", help="the HTTP port; 0 takes a free one (default: 8001)")
    flags.add_argument(
        "--no-auth", action="store_true", help="serve HTTP with no token; on loopback only"
    )
    flags.add_argument("--log-level", help="debug, info, warning (default) or error; to stderr")
    return flags


def _say(message: str) -> None:
    print(f"{PROGRAM}: {message}", file=sys.stderr, flush=True)
