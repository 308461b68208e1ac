import sys

from claude_orchestrator_mcp.main import main

sys.exit(main())
