"""The desktop bundle's entry point. uv runs it beside our two packages."""

import os
import sys

from claude_orchestrator_mcp.main import main

# uv has activated the bundle's environment, which must not become the `python` of users' commands.
if os.environ.pop("VIRTUAL_ENV", None):
    ours = os.path.dirname(sys.executable)
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(folder for folder in folders if folder != ours)

sys.exit(main())
