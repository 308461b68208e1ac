"""The public names and signatures are a promise. Run this module to write the list afresh."""

import dataclasses
import inspect
import subprocess
import sys
import typing

import claude_orchestrator
import claude_orchestrator.testing
from tests.support import PROJECT

PINNED = PROJECT / "tests/public_api.txt"


def signature(function):
    whole = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return str(whole.replace(parameters=bare, return_annotation=whole.empty))


def members(kind):
    if typing.is_typeddict(kind):
        yield from (f"[{key}]" for key in kind.__annotations__)
        return
    if issubclass(kind, Exception):
        yield f": {kind.__base__.__name__}, code {kind.code}"
    if dataclasses.is_dataclass(kind):
        yield from (f".{field.name}" for field in dataclasses.fields(kind) if field.name[0] != "_")
    ours = [base for base in kind.__mro__ if base.__module__.startswith("claude_orchestrator")]
    for base in [kind] if issubclass(kind, Exception) else ours:
        for name in (name for name in vars(base) if name[0] != "_"):
            member = getattr(kind, name)
            yield f".{name}{signature(member) if callable(member) else ''}"


# Users make these themselves; every other class comes from the library.
CONSTRUCTED = """Agent Allow Deny Hook Policy Role ScriptedCloud ScriptedGitHub ScriptedModel
ShellRunner Task TmuxController"""


def public_api():
    for module in (claude_orchestrator, claude_orchestrator.testing):
        for name in module.__all__:
            thing = getattr(module, name)
            called = inspect.isfunction(thing) or name in CONSTRUCTED.split()
            yield name + (signature(thing) if called else "")
            if inspect.isclass(thing):
                yield from (name + member for member in members(thing))


def test_the_public_api_is_the_pinned_one():
    assert sorted(set(public_api())) == PINNED.read_text().splitlines()


def test_starting_a_run_imports_nothing_heavy():
    code = "import sys, claude_orchestrator as co; co.run, co.run_many; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"git", "mcp", "pydantic", "rich", "pexpect", "psutil", "distributed"}


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(public_api()))))
