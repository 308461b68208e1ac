"""Moving commits between machines that share no disk."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

from claude_orchestrator.workspace.git import Git


class Bundle(NamedTuple):
    """One ref and its commits. `shallow` lists where a shallow clone's history is cut off."""

    ref: str
    data: bytes
    shallow: bytes


def make_bundle(root: Path, ref: str, since: str | None = None) -> Bundle:
    """`since` is a commit that the other side already has."""
    git = Git(root)
    data = git.run("bundle", "create", "--quiet", "-", ref, *([f"^{since}"] if since else []))
    cut = root / git.text("rev-parse", "--git-path", "shallow")
    return Bundle(ref, data, cut.read_bytes() if cut.exists() and not since else b"")


def receive_bundle(root: Path, bundle: Bundle) -> None:
    """Add the commits and the ref to the repository at `root`, which is made if there is none."""
    git = Git(root)
    if not (root / ".git").exists():
        root.mkdir(parents=True, exist_ok=True)
        git.run("init", "--template=")
    if bundle.shallow:
        (root / ".git/shallow").write_bytes(bundle.shallow)
    with tempfile.NamedTemporaryFile() as file:
        file.write(bundle.data)
        file.flush()
        commit = git.text("bundle", "unbundle", file.name).split()[0]
    git.run("update-ref", bundle.ref, commit)
