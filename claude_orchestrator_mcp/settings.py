"""The server's settings, from flags and variables. A bad one raises InvalidInput and is named."""

from __future__ import annotations

import argparse
import ipaddress
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from claude_orchestrator import InvalidInput, Policy, ShellRunner

TOOLSETS = ("local", "cloud", "interactive", "shell", "self")
DEFAULT_TOOLSETS = ("local", "cloud", "interactive")
ENVIRONMENT_ID = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,199}$"
SHELL_OUTPUT_BYTES = 40_000
_DAY_MS = 86_400_000
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class HttpSettings:
    """`token` is None only with --no-auth; `generated` says that the user has yet to see it."""

    host: str
    port: int
    allowed_hosts: frozenset[str]
    token: str | None = field(repr=False)
    generated: bool


@dataclass(frozen=True)
class ShellSettings:
    allowed: list[str] | None
    runner: ShellRunner


@dataclass(frozen=True)
class Settings:
    """Times are in seconds. `shell` and `http` are None unless they are in use."""

    toolsets: frozenset[str]
    policy: Policy
    timeout: float
    idle_timeout: float | None
    session_lifetime: float
    cwd: Path
    repo_cache: Path
    environment_id: str | None
    shell: ShellSettings | None
    http: HttpSettings | None
    log_level: str

    def warnings(self) -> list[str]:
        found = []
        if self.shell and self.shell.allowed is None and not self.policy.sandbox:
            found.append(
                "run_bash is an open shell: a client can run any command as you. "
                "Set BASH_MCP_ALLOWED to limit it."
            )
        if self.toolsets & {"local", "interactive"} and not self.policy.roots:
            found.append("local and interactive work is off until CLAUDE_MCP_LOCAL_ROOTS is set.")
        if self.http and self.http.token is None:
            found.append("with --no-auth, every program and user on this machine can call tools.")
        if self.http and not _is_loopback(self.http.host):
            found.append("HTTP is not encrypted, so the network sees the token. Put TLS in front.")
        return found


@dataclass(frozen=True)
class Value:
    """Some text, and the flag or variable that it came from. A blank one counts as unset."""

    name: str
    text: str

    @classmethod
    def of(cls, name: str, text: str | None) -> Value:
        return cls(name, _unquoted(text or ""))

    def __bool__(self) -> bool:
        return bool(self.text)

    def refused(self, advice: str) -> InvalidInput:
        return InvalidInput(f"{self.name} is {self.text!r:.200}. {advice}")

    def entries(self) -> list[str]:
        return [entry for entry in map(_unquoted, self.text.split(",")) if entry]

    def choice(self, choices: Sequence[str], default: str) -> str:
        if self and self.text.lower() not in choices:
            raise self.refused(f"Use one of: {', '.join(choices)}.")
        return self.text.lower() or default

    def number(self, low: int, high: int, default: int) -> int:
        if not self:
            return default
        if not (self.text.isdecimal() and len(self.text) < 20 and low <= int(self.text) <= high):
            raise self.refused(f"Use a whole number from {low} to {high}.")
        return int(self.text)

    def path(self) -> Path:
        return Path(os.path.realpath(os.path.expanduser(self.text or ".")))

    def folder(self) -> Path:
        """An existing folder; the current one if unset."""
        if not os.path.isdir(self.path()):
            raise self.refused("Name a folder that exists.")
        return self.path()


@dataclass(frozen=True)
class _Sources:
    flags: argparse.Namespace
    environ: Mapping[str, str]

    def first(self, *names: str) -> Value:
        """The first of these flags and variables that is set."""
        values = [Value.of(name, self._text(name)) for name in names]
        return next(filter(None, values), values[-1])

    def _text(self, name: str) -> str | None:
        if not name.startswith("--"):
            return self.environ.get(name)
        given: str | list[str] | None = getattr(self.flags, name[2:].replace("-", "_"))
        return ",".join(given) if isinstance(given, list) else given


def read_settings(flags: argparse.Namespace, environ: Mapping[str, str]) -> Settings:
    sources = _Sources(flags, environ)
    toolsets = _toolsets(sources.first("--toolsets", "CLAUDE_MCP_TOOLSETS"))
    cache = sources.first("CLAUDE_MCP_REPO_CACHE") or Value("", "~/.claude-mcp/repos")
    if cache.path().is_file():
        raise cache.refused("Name a folder.")
    environment = sources.first("CLAUDE_CLOUD_ENVIRONMENT_ID")
    if environment and not re.match(ENVIRONMENT_ID, environment.text):
        raise environment.refused("Use an id of letters, digits, '_' and '-'.")
    idle = sources.first("CLAUDE_MCP_IDLE_TIMEOUT_MS")
    lifetime = sources.first("CLAUDE_MCP_SESSION_TIMEOUT_MS")
    level = sources.first("--log-level", "CLAUDE_MCP_LOG_LEVEL")
    policy = _policy(flags.roots, environ)
    return Settings(
        toolsets=toolsets,
        policy=policy,
        timeout=sources.first("CLAUDE_MCP_TIMEOUT_MS").number(1, _DAY_MS, 300_000) / 1000,
        idle_timeout=idle.number(0, _DAY_MS, 0) / 1000 or None,
        session_lifetime=lifetime.number(1, 365 * _DAY_MS, _DAY_MS) / 1000,
        cwd=sources.first("CLAUDE_MCP_CWD").folder(),
        repo_cache=cache.path(),
        environment_id=environment.text or None,
        shell=_shell(sources, policy) if "shell" in toolsets else None,
        http=_http(sources),
        log_level=level.choice(("debug", "info", "warning", "error"), "warning").upper(),
    )


def _toolsets(value: Value) -> frozenset[str]:
    names = set(" ".join(value.entries()).lower().split())
    if names - {*TOOLSETS, "all"} or (value and not names):
        raise value.refused(f"Use any of {', '.join(TOOLSETS)}, or all.")
    return frozenset(TOOLSETS if "all" in names else names or DEFAULT_TOOLSETS)


def _policy(roots: list[str] | None, environ: Mapping[str, str]) -> Policy:
    given = []
    for word in filter(None, (Value.of("--roots", root) for root in roots or ())):
        # A comma separates folders, unless it is part of one's name.
        is_one = os.path.isdir(word.path())
        given += [word] if is_one else [Value("--roots", entry) for entry in word.entries()]
    if not given:
        return Policy.from_env(environ)
    for root in given:
        if root.folder() == Path("/"):
            raise root.refused("Name project folders, not the whole disk.")
    policy = Policy.from_env({**environ, "CLAUDE_MCP_LOCAL_ROOTS": ""})
    return replace(policy, roots=[root.folder() for root in given])


def _shell(sources: _Sources, policy: Policy) -> ShellSettings:
    listed = sources.first("BASH_MCP_ALLOWED")
    if listed and not listed.entries():
        raise listed.refused("List commands such as 'git status,ls', or unset it to allow all.")
    allowed = listed.entries() or None
    place, sandbox = sources.first("BASH_MCP_CWD"), policy.sandbox_for(None) or False
    if sandbox and place.folder() == Path("/"):
        raise place.refused("The sandbox lets run_bash write there, so name a project folder.")
    cwd = place.folder()
    most = sources.first("BASH_MCP_MAX_TIMEOUT").number(1, 86_400, 300)
    try:
        runner = ShellRunner(
            allowed, cwd=cwd, max_timeout=most, max_output_bytes=SHELL_OUTPUT_BYTES, sandbox=sandbox
        )
    except InvalidInput as error:
        raise listed.refused(str(error)) from None
    return ShellSettings(allowed, runner)


def _http(sources: _Sources) -> HttpSettings | None:
    usual = "http" if sources.first("CLAUDE_MCP_HTTP_PORT") else "stdio"
    transport = sources.first("--transport", "BASH_MCP_TRANSPORT")
    if transport.choice(("stdio", "http", "streamable-http"), usual) == "stdio":
        for name in ("host", "port", "no_auth"):
            if getattr(sources.flags, name):
                flag = name.replace("_", "-")
                raise InvalidInput(f"--{flag} is for HTTP. Add --transport http, or leave it out.")
        return None
    bound = sources.first("--host", "CLAUDE_MCP_HTTP_HOST", "BASH_MCP_HOST")
    host = _host_name(bound, bound.text or "127.0.0.1")
    port = sources.first("--port", "CLAUDE_MCP_HTTP_PORT", "BASH_MCP_PORT").number(0, 65535, 8001)
    listed = sources.first("CLAUDE_MCP_HTTP_ALLOWED_HOSTS")
    names = {*_LOOPBACK_NAMES, host, *(_host_name(listed, entry) for entry in listed.entries())}
    allowed = frozenset(names - {"0.0.0.0", "::"})
    if sources.flags.no_auth:
        if not _is_loopback(host):
            raise InvalidInput(f"--no-auth is for loopback only, not {host}. Use a token there.")
        return HttpSettings(host, port, allowed, token=None, generated=False)
    token = sources.first("CLAUDE_MCP_TOKEN").text
    if token and not re.fullmatch(r"[ -~]{32,1024}", token):
        raise InvalidInput(
            "CLAUDE_MCP_TOKEN must be 32 to 1,024 printable ASCII characters. Make one with "
            "`openssl rand -hex 32`, or unset it to have one generated."
        )
    return HttpSettings(host, port, allowed, token or secrets.token_urlsafe(32), not token)


def _host_name(source: Value, text: str) -> str:
    name = text.lower().removeprefix("[").removesuffix("]")
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        if re.fullmatch(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*", name):
            return name
    raise source.refused("Give a host's name or address, with no scheme, port or wildcard.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _unquoted(text: str) -> str:
    text = text.strip()
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text.count(text[0]) == 2
    return text[1:-1].strip() if quoted else text
