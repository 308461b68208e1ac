"""`python -m claude_orchestrator` is the `claude-orchestrator` command."""

import sys

from claude_orchestrator.commands.main import main

sys.exit(main())
