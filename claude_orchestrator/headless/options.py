"""The options of a headless run: as callers pass them, and as they are once parsed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from claude_orchestrator.checking import StrPath, check_text
from claude_orchestrator.claude.options.callbacks import Hooks, synchronous
from claude_orchestrator.claude.options.images import image_list
from claude_orchestrator.claude.options.parsing import claude_config
from claude_orchestrator.claude.options.roles import MAX_PROMPT_BYTES
from claude_orchestrator.claude.options.shared import ClaudeConfig, ClaudeOptions
from claude_orchestrator.claude.stream.events import Event
from claude_orchestrator.errors import InvalidInput
from claude_orchestrator.jobs.bash import step_command
from claude_orchestrator.options import Option, as_tuple, check_options, positive

# The argument is the RunResult so far.
Check: TypeAlias = str | Callable[[Any], bool | str | None]

_CALLBACKS = ("on_event", "approve", "functions", "hooks")
_LIMIT = Option(parse=positive, decides="limit")


def _checks(name: str, verify: Check | Sequence[Check]) -> tuple[Check, ...]:
    listed = [verify] if isinstance(verify, str) or callable(verify) else verify
    return tuple(
        step_command(name, check) if isinstance(check, str) else synchronous(name, check)
        for check in listed
    )


class RunOptions(ClaudeOptions, total=False):
    """Every option of `run` but `output`."""

    images: Annotated[
        Sequence[StrPath | bytes] | None, Option(default=(), parse=image_list, inherited=False)
    ]
    """PNG, JPEG, GIF or WebP images to send with the prompt, as paths or bytes."""

    timeout: Annotated[float | None, _LIMIT.replace(default=3600)]
    """Seconds for the whole run, with git, `setup` and `verify`: 3600, or `None` for no limit."""

    idle_timeout: Annotated[float | None, _LIMIT]
    """Seconds that the CLI may be silent. A long tool call is a silence, and a callback is not."""

    max_turns: Annotated[int | None, _LIMIT]
    """Stop after this many turns of the model."""

    max_cost_usd: Annotated[float | None, _LIMIT]
    """Stop at this cost. It is checked after each model call, so one call may go past it."""

    on_event: Annotated[
        Callable[[Event], object] | None,
        Option(parse=synchronous, stored="nothing", decides="nothing"),
    ]
    """A function that is given each event, in a thread. If it raises, the run stops."""

    functions: Annotated[
        Sequence[Callable[..., Any]] | None, Option(default=(), parse=as_tuple, stored="name")
    ]
    """Python functions that Claude may call as tools."""

    hooks: Annotated[Hooks | None, Option(default={}, stored="name")]
    """Python functions that the CLI calls at events such as `"PreToolUse"`."""

    verify: Annotated[
        Check | Sequence[Check] | None, Option(default=(), parse=_checks, inherited=False)
    ]
    """A bash command or a function, or a list of them, that must pass for the run to be done."""

    attempts: Annotated[int, _LIMIT.replace(default=1)]
    """How often Claude may try to make `verify` pass and to give a valid `output`: by default 1."""

    detach: Annotated[bool, Option(default=False, inherited=False)]
    """Let the run outlive this process. It cannot be used with any Python function."""

    progress: Annotated[bool, Option(default=False, stored="nothing", decides="nothing")]
    """Show progress on stderr, or in a notebook's cell."""


class RunConfig(ClaudeConfig):
    """`RunOptions` once parsed."""

    images: Sequence[StrPath | bytes]
    timeout: float | None
    idle_timeout: float | None
    max_turns: int | None
    max_cost_usd: float | None
    on_event: Callable[[Event], object] | None
    functions: Sequence[Callable[..., Any]]
    hooks: Hooks
    verify: Sequence[Check]
    attempts: int
    detach: bool
    progress: bool


def run_config(prompt: str, given: Mapping[str, Any]) -> RunConfig:
    """Parse the options. Raises unless a run with this prompt may start."""
    check_options(given, RunOptions, "output")
    check_text("prompt", prompt, MAX_PROMPT_BYTES)
    config = claude_config(given, RunOptions, RunConfig)
    if config.policy:
        if any(isinstance(check, str) for check in config.verify):
            config.policy.check_shell("`verify`")
        for image in config.images:
            if not isinstance(image, bytes):
                config.policy.check_folder(image)
    in_caller = [name for name in _CALLBACKS if getattr(config, name)]
    in_caller += ["verify"] if any(map(callable, config.verify)) else []
    if config.detach and in_caller:
        raise InvalidInput(
            f"detach=True cannot be used with a callable in `{in_caller[0]}`, which runs in this "
            "process. Leave out one of the two; job.events() works in any process."
        )
    return config
