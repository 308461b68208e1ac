"""Imported once by the process that workers are forked from, so that none pays for the imports."""

import gc
import importlib

import claude_orchestrator as co

for name in co.__all__:
    getattr(co, name)
for name in ("git", "tests.stress.faults", "tests.stress.steps"):
    importlib.import_module(name)
gc.freeze()
