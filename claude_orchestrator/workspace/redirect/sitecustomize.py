"""Makes any Python import a worktree's code where it would import that of the checkout.

Python loads this at its start, since `imports.py` puts its folder on PYTHONPATH. It runs in the
user's own Python, which may be old, so it needs nothing else of ours.
"""

import importlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from types import ModuleType

_ROOT, _FOLDER, _TOPS = json.loads(os.environ.get("CLAUDE_ORCHESTRATOR_IMPORTS", '["", "", []]'))


def _in_worktree(path: str) -> str:
    """The worktree's counterpart of a path among the checkout's code, or else the path itself."""
    real = os.path.realpath(path)
    if not _ROOT or not (real + "/").startswith(_ROOT + "/"):
        return path
    parts = real[len(_ROOT) :].split("/")[1:]
    # An environment may lie within the checkout, and so may the worktree.
    prefixes = (os.path.realpath(prefix) + "/" for prefix in (sys.prefix, sys.base_prefix, _FOLDER))
    inner = tuple(prefix for prefix in prefixes if len(prefix) > len(_ROOT) + 1)
    if (parts and parts[0] not in _TOPS) or (real + "/").startswith(inner):
        return path
    return path if "site-packages" in parts else os.path.join(_FOLDER, *parts)


def _generated_module(name: str, path: "Sequence[str]") -> "importlib.machinery.ModuleSpec | None":
    """A package may need a file that only the checkout has, since git ignores it: `_version.py`."""
    for folder in (entry for entry in path if _ROOT and entry.startswith(_FOLDER + "/")):
        file = f"{_ROOT}{folder[len(_FOLDER) :]}/{name.rpartition('.')[2]}.py"
        if os.path.isfile(file):
            import subprocess

            if subprocess.call(["git", "-C", _ROOT, "check-ignore", "--quiet", file]) == 0:
                return importlib.util.spec_from_file_location(name, file)
    return None


class _Finder:
    """Many editable installs find their modules through a hook, and not through `sys.path`."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "importlib.machinery.ModuleSpec | None":
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None:
            return _generated_module(name, path or ())
        if not (spec.has_location and spec.origin):
            return spec
        moved = _in_worktree(spec.origin)
        if moved == spec.origin:
            return spec
        if not os.path.exists(moved):
            raise ModuleNotFoundError(f"No module named {name!r} in the worktree", name=name)
        return importlib.util.spec_from_file_location(name, moved)


def _load_the_next_sitecustomize() -> None:
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _here = os.path.dirname(__file__)
    sys.path[:] = [_in_worktree(entry) for entry in sys.path if entry != _here]
    sys.meta_path.insert(0, _Finder())
    _load_the_next_sitecustomize()
