"""Asking a program a short question, which needs no job and no keeper."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence


def probe(
    argv: Sequence[str], timeout: float, env: Mapping[str, str] | None
) -> subprocess.CompletedProcess[str]:
    """Run it with no input, outside any project. Raises OSError or TimeoutExpired."""
    return subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        env=env,
        cwd="/",
    )
