"""What the stand-in does with git, in one bare repository."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from claude_orchestrator.errors import InvalidInput

Files = Mapping[str, str | bytes | None]
MergeMethod = Literal["merge", "squash", "rebase"]
Variables = Mapping[str, str]

_SETTINGS = """\
[uploadpack]
allowFilter = true
allowAnySHA1InWant = true
[http]
receivepack = true
[receive]
autogc = false
hideRefs = refs/pull
"""


class Bare:
    """Makes the repository. Its git heeds none of the caller's settings, as a server's does not."""

    def __init__(self, path: Path, default_branch: str) -> None:
        self.path = path
        self._env = {
            **{name: os.environ[name] for name in ("PATH", "GIT_EXEC_PATH") if name in os.environ},
            "GIT_CONFIG_NOSYSTEM": "1",
            **_identity("AUTHOR", "github"),
            **_identity("COMMITTER", "github"),
        }
        path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--bare", "--template=", f"--initial-branch={default_branch}")
        with open(path / "config", "a", encoding="utf-8") as config:
            config.write(_SETTINGS)

    def run(self, *arguments: str, data: bytes = b"", env: Variables | None = None) -> bytes:
        variables = {**self._env, **(env or {})}
        return subprocess.run(
            ["git", *arguments],
            cwd=variables.get("GIT_WORK_TREE", self.path),
            env=variables,
            input=data,
            capture_output=True,
            check=True,
        ).stdout

    def git(self, *arguments: str, data: bytes = b"", env: Variables | None = None) -> str:
        return os.fsdecode(self.run(*arguments, data=data, env=env)).strip()

    def ask(self, *arguments: str) -> str | None:
        """What git prints, or None if it says no."""
        try:
            return self.git(*arguments)
        except subprocess.CalledProcessError:
            return None

    def resolve(self, ref: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def tip(self, branch: str) -> str | None:
        return self.ask("show-ref", "--verify", "--hash", f"refs/heads/{branch}")

    def commit(self, parent: str | None, files: Files, message: str, author: str) -> str:
        """Make a commit that no branch has yet."""
        entries = b""
        for path, content in files.items():
            if "\0" in path or {"", ".", "..", ".git"} & set(path.lower().split("/")):
                raise InvalidInput(f"{path!r:.80} is no path in a repository. Give 'src/a.py'.")
            entry = f"0 {'0' * 40}"
            if content is not None:
                data = content.encode() if isinstance(content, str) else content
                entry = f"100644 {self.git('hash-object', '-w', '--stdin', data=data)}"
            entries += os.fsencode(f"{entry}\t{path}\0")
        with tempfile.TemporaryDirectory(dir=self.path) as folder:
            index = {"GIT_INDEX_FILE": f"{folder}/index"}
            self.git("read-tree", parent or "--empty", env=index)
            self.git("update-index", "-z", "--index-info", data=entries, env=index)
            tree = self.git("write-tree", env=index)
        person = _identity("AUTHOR", author) | _identity("COMMITTER", author)
        parents = ["-p", parent] if parent else []
        return self.git("commit-tree", *parents, tree, data=f"{message}\n".encode(), env=person)

    def merge(self, base: str, head: str, method: MergeMethod, message: str) -> str | None:
        """The commit that the base would move to, or None if there is a conflict."""
        # `merge-tree` would need no checkout, but it needs git 2.38 and cannot rebase.
        with self._checkout(head if method == "rebase" else base) as env:
            step = ["rebase", "--force-rebase", base]
            if method != "rebase":
                step = ["merge", "--no-ff", "--message=Merge", head]
            try:
                self.git("-c", "gc.auto=0", "-c", "maintenance.auto=false", *step, env=env)
            except subprocess.CalledProcessError:
                return None
            merged = self.git("rev-parse", "HEAD", env=env)
        if method == "rebase":
            return merged
        parents = ["-p", base, "-p", head] if method == "merge" else ["-p", base]
        return self.git("commit-tree", *parents, f"{merged}^{{tree}}", data=f"{message}\n".encode())

    @contextlib.contextmanager
    def files_of(self, sha: str) -> Iterator[Path]:
        with self._checkout(sha) as env:
            yield Path(env["GIT_WORK_TREE"])

    @contextlib.contextmanager
    def _checkout(self, sha: str) -> Iterator[dict[str, str]]:
        """Yield the variables of a temporary checkout, whose objects are this repository's."""
        with tempfile.TemporaryDirectory(dir=self.path) as folder:
            os.mkdir(f"{folder}/files")
            env = {
                "GIT_DIR": f"{folder}/git",
                "GIT_WORK_TREE": f"{folder}/files",
                "GIT_OBJECT_DIRECTORY": str(self.path / "objects"),
            }
            self.git("init", "--template=", env=env)
            self.git("checkout", "--detach", sha, env=env)
            yield env


def _identity(role: str, login: str) -> dict[str, str]:
    return {f"GIT_{role}_NAME": login, f"GIT_{role}_EMAIL": f"{login}@example.com"}
