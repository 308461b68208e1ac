"""The CLI processes of a run or a conversation: one at a time, each resuming the one before."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from claude_orchestrator.claude.start.settings import (
    SettingsFile,
    config_folder,
    project_settings,
    user_settings,
)
from claude_orchestrator.claude.stream.turn import Turn
from claude_orchestrator.errors import OrchestratorError
from claude_orchestrator.headless.memory import Memory, Point
from claude_orchestrator.headless.process import CliProcess, RunKeeper
from claude_orchestrator.headless.spec import Launch, RunSpec
from claude_orchestrator.jobs import tree

if TYPE_CHECKING:
    from psutil import Process


class Processes:
    """It gives each prompt a process with the turn's options.

    Attributes:
        stays_warm: Whether a process that has answered is kept for the next prompt.
        current: The one that has not been ended, which may have died.
        spent: What the turns that have ended are known to have cost.
        answered_in: The conversation, if it surely has a history to resume.
    """

    def __init__(self, owner: RunKeeper, *, stays_warm: bool) -> None:
        self.stays_warm = stays_warm
        self.current: CliProcess | None = None
        self.spent = 0.0
        self.answered_in: str | None = None
        self._owner = owner
        self._launch: Launch | None = None
        self._live: dict[str, str | None] = {}
        self._applied: dict[str, Any] = {}
        self._usual_model: str | None = None
        self._memory: Memory | None = None
        self._settings_files: list[SettingsFile] = []
        self._of_setup: list[Process] = []

    @property
    def memory(self) -> Memory:
        owner = self._owner
        session_id = self.answered_in or owner.state.session_id or ""
        if self._memory is None or self._memory.session_id != session_id:
            self._memory = Memory(config_folder(owner.private.env), session_id)
        return self._memory

    def point_in_memory(self) -> Point:
        return self.memory.point() if self._has_history() else Point()

    def spare_what_setup_left(self) -> None:
        spec = self._owner.spec
        if spec.setup and (spec.protect or self.stays_warm):
            self._of_setup = tree.descendants()

    def start_ahead(self, spec: RunSpec) -> None:
        """Have a process ready for a turn like this. If none starts, that turn will say why."""
        with contextlib.suppress(OrchestratorError):
            if not self._fits(spec, launch := Launch.of(spec, Turn(), self.spent)):
                cli = self._start(launch, self.spent)
                cli.listen()
                # This needs no API call, and has the CLI do a quarter of its first turn's work now.
                cli.request("get_context_usage", lambda _: None, detail="summary")
            self.take_new_rules()

    def take_new_rules(self) -> None:
        """Have deny and ask rules that were added since the start hold from now on."""
        spec, env = self._owner.spec, self._owner.private.env
        user, project = user_settings(env), project_settings(Path(spec.cwd))
        of_checkout = project_settings(Path(self._owner.state.cwd)) if spec.worktree else []
        if (files := [user, *project, *of_checkout]) == self._settings_files:
            return
        from claude_orchestrator.claude.start.permissions import permissions

        # The rules that come of the mode and of the sandbox are there already.
        editing = spec.replace(permission_mode="acceptEdits", sandbox=None)
        now, _ = permissions(editing, env, user, project, in_sandbox=spec.in_sandbox)
        settings = self._settings()
        given = settings["permissions"]
        # Claude may have edited those files, so no rule is ever dropped.
        added = {kind: [r for r in now[kind] if r not in given[kind]] for kind in ("deny", "ask")}
        if any(added.values()):
            self.end()
            given |= {kind: given[kind] + rules for kind, rules in added.items()}
            self._settings_file.write_text(json.dumps(settings))
        self._settings_files = files

    def ready_for(self, keeper: RunKeeper, turn: Turn) -> CliProcess:
        launch = Launch.of(keeper.spec, turn, self.spent)
        if self.current and self._fits(keeper.spec, launch):
            # A plan may have changed the mode. The reply also shows that the process is not dying.
            self._live["mode"] = None
            if self._set_mode(self.current, keeper, turn):
                return self.current
        return self._start(launch, self.spent + turn.known_cost)

    def adjust(self, cli: CliProcess, keeper: RunKeeper, turn: Turn) -> None:
        """Set what a running CLI can change."""
        spec = keeper.spec
        self._set_mode(cli, keeper, turn)
        if spec.model and not (self._owner.spec.model or self._usual_model):
            # Neither set_model nor a resume would go back to the user's own choice.
            settings = cli.request_and_wait(keeper, "get_settings") or {}
            self._usual_model = settings.get("applied", {}).get("model")
        if (model := spec.model or self._usual_model) != self._live["model"]:
            cli.request_and_wait(keeper, "set_model", model=model)
        if spec.effort != self._live["effort"]:
            env = self._env_with({"CLAUDE_CODE_EFFORT_LEVEL": spec.effort})
            changed = {"effortLevel": spec.effort, "env": env}
            cli.request_and_wait(keeper, "apply_flag_settings", settings=changed)
        self._live.update(model=model, effort=spec.effort)
        self._set_parent_span(cli, keeper)

    def end(self) -> None:
        cli, self.current = self.current, None
        if cli:
            cli.close()
            if self.stays_warm:
                self.end_leftovers()

    def end_leftovers(self) -> None:
        """Kill what Claude or a check has left running."""
        cli = self.current
        own = tree.process_of(cli.pid) if cli and cli.exit_code is None else []
        tree.end_descendants_but([*self._of_setup, *own])

    def _fits(self, spec: RunSpec, launch: Launch) -> bool:
        if not (self.current and self.current.takes_input and launch == self._launch):
            return False
        # The CLI cannot go back to having no effort set.
        return bool(spec.effort or not self._live["effort"])

    def _set_mode(self, cli: CliProcess, keeper: RunKeeper, turn: Turn) -> bool:
        """Returns False if the process has ended."""
        mode = keeper.spec.permission_mode
        mode = turn.mode or mode if mode == "plan" else mode
        was, self._live["mode"] = self._live["mode"], mode
        if was == mode:
            return True
        return cli.request_and_wait(keeper, "set_permission_mode", mode=mode) is not None

    def _set_parent_span(self, cli: CliProcess, keeper: RunKeeper) -> None:
        """The CLI reads these variables at each prompt, so a warm one too follows the attempt."""
        variables = keeper.steps.variables()
        if not variables and "TRACEPARENT" in self._applied:
            env = self._owner.private.env
            variables = {name: env.get(name, "") for name in ("TRACEPARENT", "TRACESTATE")}
        if variables:
            # It is carried out before the prompt that follows, and no run depends on the reply.
            settings = {"env": self._env_with(variables)}
            cli.request("apply_flag_settings", lambda _: None, settings=settings)

    def _env_with(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        """A request that changes the setting `env` replaces the whole of it."""
        self._applied |= variables
        return {**self._settings().get("env", {}), **self._applied}

    def _start(self, launch: Launch, spent: float) -> CliProcess:
        self.end()
        spec = self._owner.spec
        usual = Launch.of(spec, Turn())
        if launch.asked != (before := (self._launch or usual).asked):
            settings = self._settings()
            kept = [rule for rule in settings["permissions"]["ask"] if rule not in before]
            settings["permissions"]["ask"] = kept + launch.asked
            self._settings_file.write_text(json.dumps(settings))
        dropped = {f"--allowedTools={rule}" for rule in {*usual.approved} - {*launch.approved}}
        argv = [word for word in spec.argv if word not in dropped]
        argv += [f"--allowedTools={r}" for r in launch.approved if r not in usual.approved]
        argv += self._conversation_flags() + launch.flags(spent)
        self._launch, self._applied = launch, {}
        self._live = {"mode": spec.permission_mode, "model": spec.model, "effort": spec.effort}
        self.current = CliProcess(self._owner, argv)
        return self.current

    def _conversation_flags(self) -> list[str]:
        flags = self._owner.spec.conversation
        if self._launch is None:
            return flags
        if self._has_history():
            return [f"--resume={self.memory.session_id}"]
        if f"--session-id={self.memory.session_id}" in flags:
            self.memory.free_its_id()
        return flags

    def _has_history(self) -> bool:
        return bool(self.answered_in) or self.memory.can_resume()

    @property
    def _settings_file(self) -> Path:
        return Path(self._owner.spec.scratch, "settings.json")

    def _settings(self) -> dict[str, Any]:
        return dict(json.loads(self._settings_file.read_bytes()))
