"""Fetching from a remote and pushing to it, with the user's credentials and never a prompt."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path

from claude_orchestrator.errors import GitError
from claude_orchestrator.tokens import without_secrets
from claude_orchestrator.workspace import commits
from claude_orchestrator.workspace.git import Git

# It comes after the user's own helpers, and answers only for a host that gh is signed in to.
_GH_HELPER = "credential.helper=!command -v gh >/dev/null && gh auth git-credential"
_NO_PROMPT = {
    "GIT_ASKPASS": "",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
}
_DENIED = re.compile(
    r"error: 40[13]|Permission.* denied|could not read (Username|Password)|Authentication failed"
)
_MOVED = re.compile(r"\((fetch first|non-fast-forward)\)|cannot lock ref")
PUSH_DENIED = "NO_PUSH_ACCESS"


def unattended(folder: Path, **variables: str) -> Git:
    return Git(folder, _GH_HELPER, **_NO_PROMPT, **variables)


def addresses_of(git: Git) -> dict[str, tuple[list[str], list[str]]]:
    """For each remote, where it fetches from and where it pushes to, as they were typed."""
    found: dict[str, tuple[list[str], list[str]]] = {}
    for entry in git.fields("config", "-z", "--get-regexp", r"^remote\..*\.(push)?url$", ok=(0, 1)):
        key, _, address = entry.partition("\n")
        name, _, kind = key.removeprefix("remote.").rpartition(".")
        found.setdefault(name, ([], []))[kind == "pushurl"].append(address)
    return {name: (urls, pushed or urls) for name, (urls, pushed) in found.items() if urls}


class Remote:
    """What it fetches goes below `refs`, so that the user's own refs stay as they are.

    Args:
        push_to: The remote's name, or one of its addresses.
        with_blobs: Fetch all files, even though the repository is a partial clone.
    """

    def __init__(self, root: Path, name: str, push_to: str, refs: str, *, with_blobs: bool) -> None:
        self.git = unattended(root)
        self.name = name
        self.refs = refs
        self._push_to = push_to
        self._filter = ["--no-filter"] if with_blobs else []

    def fetch(self, base: str, branch: str) -> tuple[str, str | None]:
        """The tips of `base`, and of `branch` if that exists."""
        flags = "--quiet --no-tags --prune --no-write-fetch-head --no-recurse-submodules --refmap="
        # A pattern may match nothing, and a name may not.
        wanted = [f"+refs/heads/{base}:{self.refs}base", f"+refs/heads/{branch}*:{self.refs}head*"]
        git = self.git.using("fetch.pruneTags=false", f"remote.{self.name}.pruneTags=false")
        done = git.attempt("fetch", *flags.split(), *self._filter, "--", self.name, *wanted)
        if done.returncode:
            said = _text(done.stderr)
            if "couldn't find remote ref" in said:
                raise GitError(f"The remote has no branch {base!r}. Push it, or name another base.")
            raise self._unreachable(said)
        return str(git.commit_of(f"{self.refs}base")), git.commit_of(f"{self.refs}head")

    def has_branch(self, branch: str) -> bool:
        ref = f"refs/heads/{branch}"
        done = self.git.attempt("ls-remote", "--heads", "--", self.name, ref)
        if done.returncode:
            raise self._unreachable(_text(done.stderr))
        return ref in os.fsdecode(done.stdout).split()

    def push(self, commit: str, branch: str, changed: Iterable[str]) -> bool:
        """Never by force. Returns False if the branch has moved. `changed` are the paths."""
        git = self.git.using(f"remote.{self.name}.mirror=false")
        # No hook runs, and it is a hook that would send these.
        if commits.in_large_file_storage(git, commit, changed):
            done = git.attempt("lfs", "push", self._push_to, commit)
            if done.returncode:
                raise GitError(
                    f"`git lfs push` failed, so nothing was pushed: {_text(done.stderr)}"
                )
        flags = ("--porcelain", "--no-follow-tags", "--recurse-submodules=no", "--no-signed")
        done = git.attempt("push", *flags, "--", self._push_to, f"{commit}:refs/heads/{branch}")
        said = _text(done.stdout + done.stderr)
        if done.returncode and not _MOVED.search(said):
            code = PUSH_DENIED if _DENIED.search(said) else "PUSH_FAILED"
            raise GitError(f"`git push` to {branch} failed: {said}", code=code)
        return not done.returncode

    def _unreachable(self, said: str) -> GitError:
        return GitError(
            f"git cannot read the remote {self.name!r} of {self.git.folder}: {said}\nCheck that "
            "`git fetch` works there without asking for a password."
        )


def _text(output: bytes) -> str:
    return without_secrets(os.fsdecode(output)).strip()[-2000:]
