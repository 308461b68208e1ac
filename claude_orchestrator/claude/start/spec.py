"""What a keeper needs in order to start the CLI, headless or not."""

from __future__ import annotations

from pathlib import Path

from claude_orchestrator.claude.start.instructions import project_instructions
from claude_orchestrator.workspace.spec import WorkspaceSpec


class CliSpec(WorkspaceSpec):
    """The part of a spec that runs and sessions share.

    Attributes:
        argv: The command line, less what can be known only once the workspace exists.
        scratch: A private folder for files that may hold secrets. The driver deletes it.
        appended: Text for the system prompt.
        project_instructions: Whether those of `cwd` go into the system prompt too.
    """

    argv: list[str]
    scratch: str
    appended: str | None
    project_instructions: bool

    def whole_argv(self) -> list[str]:
        """Write the added system prompt, and return the command line that names it."""
        of_project = project_instructions(Path(self.cwd)) if self.project_instructions else []
        text = "\n\n".join(filter(None, [*of_project, self.appended]))
        path = Path(self.scratch, "system.md")
        path.write_text(text, encoding="utf-8", errors="replace")
        # Without this, a resumed conversation keeps the system prompt that it began with.
        argv = [*self.argv, "--system-prompt-snapshot=off"]
        return [*argv, f"--append-system-prompt-file={path}"] if text else argv
