"""The last step before the CLI starts: writing its configuration, once the workspace exists.

Unless `load_settings` is True, the CLI takes a folder of ours for the project's `.claude`. It then
loads the instructions of the real tree, and of all settings only those that we copy.
"""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from claude_orchestrator.claude.options.servers import check_expandable, checked_entry
from claude_orchestrator.claude.start import bash_sandbox, placeholders, settings
from claude_orchestrator.claude.start.instructions import add_instructions
from claude_orchestrator.claude.start.path_rules import escaped
from claude_orchestrator.claude.start.permissions import permissions
from claude_orchestrator.claude.start.settings import SettingsFile, listed, read_object
from claude_orchestrator.claude.start.skills import PROJECT_FOLDER, copy_skills
from claude_orchestrator.claude.start.spec import CliSpec
from claude_orchestrator.jobs.bubblewrap import SandboxSpec, check_available, closing
from claude_orchestrator.workspace.git import workspace_root
from claude_orchestrator.workspace.sandboxing import with_git

S = TypeVar("S", bound=CliSpec)

_MOST_STATE_BYTES = 200_000_000
# The CLI starts hooks and servers in what it takes for the project, and passes them to this.
# It passes its Bash commands too, inside its sandbox if it has one.
_SHELL_PREFIX = """\
#!/bin/sh
[ -z "{in_sandbox}" ] || exec {closing} {otherwise} "$1"
[ "$(pwd -P)" = {ours} ] || exec {otherwise} "$1"
cd {cwd} && export CLAUDE_PROJECT_DIR={cwd} && exec {shell} "$1"
"""


def configured(spec: S, env: Mapping[str, str]) -> tuple[S, dict[str, str]]:
    """The spec with its whole command line, and the CLI's environment."""
    cwd, scratch, ours, env = Path(spec.cwd), Path(spec.scratch), spec.config_root, dict(env)
    user, project = settings.user_settings(env), settings.project_settings(cwd)
    files, flags = [user, *project], ["--system-prompt-snapshot=off"]
    # With a `.git`, the CLI does not look for skills and agents in the folders above.
    (ours / ".git").mkdir(parents=True)
    values = read_object(scratch / "settings.json")
    in_sandbox = bash_sandbox.is_asked_for(spec, files)
    values["permissions"], asked = permissions(spec, env, user, project, in_sandbox=in_sandbox)
    excluded = listed(files, "claudeMdExcludes")
    if spec.project_instructions:
        values["claudeMdExcludes"] = excluded + add_instructions(spec, env, excluded, ours)
    if spec.load_settings:
        for file in files:
            file.hooks()  # It raises for hooks that the CLI would pass over.
    else:
        flags += [f"--project-config-root={ours}", "--setting-sources=project,local"]
        values = _with_parts(spec, env, files, values)
    if (ours / ".claude").exists():
        flags.append(f"--add-dir={ours}")
        env["CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD"] = "1"
        values["permissions"]["deny"].append(f"Edit(/{escaped(ours)})")
    servers = _servers(spec, env, files) | read_object(scratch / "mcp-config.json", 1 << 30)
    servers = _with_project_folder(servers, cwd)
    check_expandable(servers, env | settings.variables_of(user))
    if servers:
        flags.append(_file_flag(scratch, "mcp-config", {"mcpServers": servers}))
    runs_commands = spec.plugins or "hooks" in spec.parts or any(map(_is_local, servers.values()))
    if in_sandbox:
        check_available(env, socat=True)
        env["CLAUDE_CODE_TMPDIR"] = str(scratch)
    if in_sandbox or spec.sandbox:
        spec, block, of_git = _sandboxed(spec, files, values["permissions"]["deny"], env)
        values |= {"sandbox": block} if in_sandbox else {}
        env |= of_git
    closed: set[str] = set()
    if in_sandbox and spec.sandbox:
        closed = spec.sandbox.closed_by_name()
        env.pop("SANDBOX_RUNTIME", None)
        bash_sandbox.leave_to_landlock(values, spec.sandbox.unmounted(closed))
    if closed or (runs_commands and not spec.load_settings):
        env["CLAUDE_CODE_SHELL_PREFIX"] = _shell_prefix(spec, env, closed)
    flags.append(_file_flag(scratch, "settings", values))
    names = [name for name, entry in servers.items() if entry.get("type") != "sdk"]
    facts = {"servers": names, "in_sandbox": in_sandbox, "asked_unless_editing": asked}
    has_others = any(file.data for file in files)
    return spec.replace(argv=[*spec.argv, *flags], has_others_settings=has_others, **facts), env


def _sandboxed(
    spec: S, files: Sequence[SettingsFile], denied: Sequence[str], env: Mapping[str, str]
) -> tuple[S, dict[str, Any], dict[str, str]]:
    """The spec with the sandbox for checks, the CLI's settings for its own, and git's variables."""
    cwd = Path(spec.cwd)
    around = with_git(spec.sandbox or SandboxSpec(writable=[spec.cwd]), cwd)
    block = bash_sandbox.sandbox_settings(spec, around, files, env)
    hidden, read_only = bash_sandbox.closed_paths(block, denied, cwd)
    if spec.sandbox:
        # A check runs what Bash has written, so the same paths are closed to both.
        block["filesystem"]["denyRead"] += [path for path in hidden if path not in around.hidden]
        spec = spec.replace(sandbox=around.replace(hidden=hidden, read_only=read_only))
    return spec, block, placeholders.prepare_git(spec, hidden, read_only, env)


def _with_parts(
    spec: CliSpec, env: Mapping[str, str], files: Sequence[SettingsFile], values: dict[str, Any]
) -> dict[str, Any]:
    """Our own `values`, on top of those that the CLI is not to read for itself."""
    cwd, values = Path(spec.cwd), {**settings.carried(files), "autoMemoryEnabled": False, **values}
    for key in (key for key in values if key.endswith(("Helper", "Refresh", "Export"))):
        values[key] = f"cd {shlex.quote(spec.cwd)} && {values[key]}"
    if {"skills", "agents"} & set(spec.parts):
        sources = [folder / ".claude" for folder in reversed(settings.project_folders(cwd))]
        sources.append(settings.config_folder(env))
        copy_skills(sources, cwd, spec.parts, spec.config_root / ".claude")
        values["disableSkillShellExecution"] = True
    if spec.is_confined and not spec.shell:
        # Or a write elsewhere, in plan mode, would be for the CLI's classifier to decide.
        values["useAutoModeDuringPlan"] = False
    switches = [file.get("disableAllHooks") for file in files if "disableAllHooks" in file.data]
    if "hooks" in spec.parts and not any(switches[-1:]):
        hooks = values.setdefault("hooks", {})
        for file in files:
            for event, groups in file.hooks().items():
                moved = [{**g, "hooks": [_started_in(cwd, h) for h in g["hooks"]]} for g in groups]
                hooks[event] = [*hooks.get(event, ()), *moved]
    return values


def _started_in(cwd: Path, hook: dict[str, Any]) -> dict[str, Any]:
    """A hook with `args` is started with no shell, and so without our prefix."""
    if not isinstance(hook.get("args"), list):
        return hook
    script = 'cd "$0" && export CLAUDE_PROJECT_DIR="$0" && exec "$@"'
    words = _with_project_folder([hook.get("command"), *hook["args"]], cwd)
    return {**hook, "command": "/bin/sh", "args": ["-c", script, str(cwd), *words]}


def _with_project_folder(data: Any, cwd: Path) -> Any:
    return json.loads(json.dumps(data).replace(PROJECT_FOLDER, json.dumps(str(cwd))[1:-1]))


def _servers(
    spec: CliSpec, env: Mapping[str, str], files: Sequence[SettingsFile]
) -> dict[str, Any]:
    """The user's and the project's MCP servers, if that part is asked for."""
    if "mcp_servers" not in spec.parts:
        return {}
    state, cwd = settings.state_file(env), Path(spec.cwd)
    known = SettingsFile(path=state, folder=cwd, data=read_object(state, _MOST_STATE_BYTES))
    root = spec.worktree.root if spec.worktree else str(workspace_root(cwd))
    here = SettingsFile(path=state, folder=cwd, data=known.get("projects", {}).get(root) or {})
    off = listed([*files, here], "disabledMcpjsonServers") + listed([here], "disabledMcpServers")
    shared = [
        (f / ".mcp.json", read_object(f / ".mcp.json")) for f in settings.project_folders(cwd)
    ]
    servers = {}
    for path, data in ((state, known.data), *shared, (state, here.data)):
        if not isinstance(entries := data.get("mcpServers") or {}, dict):
            raise settings.invalid(path, "mcpServers must be an object. Correct it.")
        for name in entries.keys() - off:
            servers[name] = checked_entry(f"The server {name!r} in {path}", entries[name])
    return servers


def _is_local(server: Mapping[str, Any]) -> bool:
    return "command" in server or "headersHelper" in server


def _shell_prefix(spec: CliSpec, env: Mapping[str, str], closed: set[str]) -> str:
    theirs, script = env.get("CLAUDE_CODE_SHELL_PREFIX"), spec.config_root / "shell-prefix"
    if theirs:
        # As the CLI reads it: a program's path, up to the last option.
        program, *option = theirs.rsplit(" -", 1)
        theirs = " -".join([shlex.quote(program), *option])
    script.write_text(
        _SHELL_PREFIX.format(
            in_sandbox="$SANDBOX_RUNTIME" if closed else "",
            closing=shlex.join(closing(closed)),
            ours=shlex.quote(str(spec.config_root)),
            cwd=shlex.quote(spec.cwd),
            shell=theirs or "/bin/sh -c",
            otherwise=theirs or '"${SHELL:-bash}" -c',
        ),
        errors="surrogateescape",
    )
    script.chmod(0o700)
    return str(script)


def _file_flag(scratch: Path, flag: str, data: object) -> str:
    (scratch / f"{flag}.json").write_text(json.dumps(data))
    return f"--{flag}={scratch / flag}.json"
