"""Making the commands of a worktree use its code, where they would use that of the checkout."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.text import one_line
from claude_orchestrator.workspace.spec import WorktreePlan

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "MYPYPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "CLASSPATH")
_REDIRECT = Path(__file__).with_name("redirect")
_IGNORES_PYTHONPATH = re.compile(
    r"\bpython[\d.]*(?:\s+-[XW]\s*[^\s-]\S*|\s+-[bBdOPqsuv]+)*\s+-[bBdOPqsuv]*[IE]"
    r"|\benv\s+(?:-i?\s|--ignore-environment)"
    r"|(?:\bunset\s[\w\s-]*?|\s-u\s*|--unset=)PYTHONPATH\b"
)
_SETS_PYTHONPATH = re.compile(r"\bPYTHONPATH=(\S*)")


def redirected(env: Mapping[str, str], plan: WorktreePlan, tops: Collection[str]) -> dict[str, str]:
    """`tops` are the names at the top of the worktree's commit. The rest is not its code."""

    def in_worktree(entry: str) -> str:
        real = Path(os.path.realpath(entry))
        if not (os.path.isabs(entry) and real.is_relative_to(plan.root)):
            return entry
        inner = real.relative_to(plan.root)
        is_code = not inner.parts or inner.parts[0] in tops
        return str(plan.folder / inner) if is_code and (plan.folder / inner).exists() else entry

    env = dict(env)
    for name in env.keys() & _SEARCH_PATHS:
        env[name] = os.pathsep.join(map(in_worktree, env[name].split(os.pathsep)))
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_REDIRECT), env.get("PYTHONPATH")]))
    env["CLAUDE_ORCHESTRATOR_IMPORTS"] = json.dumps([plan.root, str(plan.folder), list(tops)])
    return env


def check_redirectable(command: str, root: Path, env: Mapping[str, str]) -> None:
    """Raise if the command would switch the redirection off, and then import the checkout."""
    values = [value for value in _SETS_PYTHONPATH.findall(command) if "PYTHONPATH" not in value]
    if not (values or _IGNORES_PYTHONPATH.search(command)):
        return
    named = {os.path.normpath(e) for value in values for e in value.strip("'\";").split(":") if e}
    for file, folder in _editable_installs(root, env):
        if not named & {folder, f"$PWD/{folder}".removesuffix("/.")}:
            raise InvalidInput(
                f"`{one_line(command, 200)}` would test the checkout and not the worktree: {file} "
                "leads to the checkout, and the command drops the PYTHONPATH that mends this. "
                "Keep that variable, as in PYTHONPATH=$PYTHONPATH:folder, and leave out -I and -E."
            )


def _editable_installs(root: Path, env: Mapping[str, str]) -> list[tuple[Path, str]]:
    """The files of the active Python that name a folder in the checkout, each with that folder."""
    python = shutil.which("python", path=env.get("PATH")) or shutil.which("python3")
    mention = re.compile(re.escape(str(root)) + r"(/[^'\"\r\n]*)?(?=['\"\r\n]|$)")
    found = []
    for site in Path(python).parents[1].glob("lib/python*/site-packages") if python else ():
        for pattern in ("*.pth", "*.egg-link", "_*editable*.py"):
            for file in site.glob(pattern):
                for inner in mention.findall(os.fsdecode(file.read_bytes())):
                    # A hook names the package, and a .pth file the folder that holds it.
                    folder = os.path.dirname(inner) if file.suffix == ".py" else inner
                    found.append((file, os.path.normpath(f"./{folder}")))
    return found
