"""Carrying commits to a repository on another machine."""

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
    object_format: str


def make_bundle(root: Path, ref: str, since: str | None = None) -> Bundle:
    """`since` is a commit that the other side already has."""
    git = Git(root)
    data = git.run("bundle", "create", "--quiet", "-", ref, *([f"^{since}"] if since else []))
    cut = root / git.text("rev-parse", "--git-path", "shallow")
    shallow = cut.read_bytes() if cut.exists() and not since else b""
    return Bundle(ref, data, shallow, git.text("rev-parse", "--show-object-format"))


def unpack_bundle(root: Path, bundle: Bundle) -> str:
    """Add the commits to the repository at `root`, and return the newest. No ref moves."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(bundle.data)
        file.flush()
        return Git(root).text("bundle", "unbundle", file.name).split()[0]


def mirror_bundle(root: Path, bundle: Bundle) -> None:
    """Put the commits and the ref into a repository of our own, which is made if need be."""
    if not (root / ".git").exists():
        root.mkdir(parents=True, exist_ok=True)
        Git(root).run("init", "--template=", f"--object-format={bundle.object_format}")
    if bundle.shallow:
        (root / ".git/shallow").write_bytes(bundle.shallow)
    Git(root).run("update-ref", bundle.ref, unpack_bundle(root, bundle))
