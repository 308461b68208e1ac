"""`python -m benchmarks [NAME ...]` prints each figure, its ratio and its target."""

import compileall
import sys
import tempfile
from pathlib import Path

import claude_orchestrator
from benchmarks.cases import CASES
from claude_orchestrator.testing import ScriptedModel

# An installed package has its bytecode, as the SDK has here; an editable one may not.
compileall.compile_dir(Path(claude_orchestrator.__file__).parent, quiet=1)
cases = {case.__name__: case for case in CASES}
if unknown := set(sys.argv[1:]) - cases.keys():
    sys.exit(f"Unknown benchmark {unknown.pop()!r}. Use some of: {', '.join(cases)}.")
for name in sys.argv[1:] or cases:
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        model.when("hello").reply("Hello")
        for figure in cases[name](model, Path(folder).resolve()):
            print(figure, flush=True)
