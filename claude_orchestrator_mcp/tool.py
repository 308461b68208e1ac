"""A tool is a function with a docstring. It takes `Arguments` and a `Call`, and gives `Output`."""

from __future__ import annotations

import inspect
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import Future
from typing import Any, Self, TypeVar, get_args, get_type_hints

from mcp import types
from pydantic import BaseModel, ConfigDict, model_validator

from claude_orchestrator import Cancelled, Job, OrchestratorError, WaitTimeout, as_completed
from claude_orchestrator_mcp.settings import Settings

T = TypeVar("T")
# Many clients give up after 60 s. This leaves time to stop a command and answer within 50 s.
DEFAULT_WAIT_SECONDS = 40
# A call that starts a job answers within 2 s, and reports a failure that comes sooner than this.
_START_SECONDS = 1.0
_SLICE_SECONDS = 0.25
# Claude Code shows its model only the start of a reply that has over 50,000 characters, unless the
# tool asks for more. This is the most that it grants.
REPLY_CHARACTERS = 500_000


class Arguments(BaseModel):
    """A tool's arguments. An unknown one is refused, since it may be a misspelt safety option."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_omitted(cls, given: Any) -> Any:
        """Some clients send null for what they leave out. A null that has a meaning stays."""
        if not isinstance(given, dict):
            return given
        never_null = {
            name
            for name, field in cls.model_fields.items()
            if type(None) not in get_args(field.annotation)
        }
        return {k: v for k, v in given.items() if v is not None or k not in never_null}

    def chosen(self, *names: str) -> dict[str, Any]:
        """Those of these arguments that have a value, so that the library's defaults hold."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Output(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    @classmethod
    def of(cls, source: object, /, **fields: Any) -> Self:
        """Take the given fields, and copy each other one from `source` if it has that attribute."""
        attributes = set(dir(source)) - fields.keys()
        copied = {name: getattr(source, name) for name in cls.model_fields if name in attributes}
        return cls.model_validate(copied | fields)

    @model_validator(mode="before")
    @classmethod
    def _encodable(cls, given: Any) -> Any:
        """Make all text encodable. From an object that is no dict, take the fields by name."""
        if not isinstance(given, dict | Output):
            given = {n: getattr(given, n) for n in cls.model_fields if hasattr(given, n)}
        return encodable(given)


class Call:
    """One call of a tool. Its waits send `note` as progress, and raise if the client cancels."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = settings.policy
        self.cancelled = threading.Event()
        self.note = "Working"
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def until(self, condition: Callable[[], T], seconds: float, note: str) -> T | None:
        """Return the condition's first true value, or None if there is none in time."""
        for longest in self._slices(seconds, note):
            if found := condition():
                return found
            # Look often at first, when most answers come.
            self.cancelled.wait(min(longest, 0.01 + self.elapsed / 20))
        return None

    def wait(self, wait: Callable[[float], object], seconds: float, note: str) -> None:
        """Call a handle's `wait` for up to `seconds`. The handle keeps a failed job's error."""
        for longest in self._slices(seconds, note):
            try:
                wait(longest)
            except WaitTimeout:
                continue
            except OrchestratorError:
                pass
            return

    def wait_for_any(self, jobs: Sequence[Job], seconds: float, note: str) -> None:
        """Wait until one of the jobs has ended or needs an answer."""
        self.wait(lambda longest: next(as_completed(jobs, longest, pending=True)), seconds, note)

    def wait_for_start(self, job: Job, wait: Callable[[float], object]) -> None:
        """Give a new job a moment to fail. Cancel it if the client will never learn its id."""
        try:
            self.wait(wait, _START_SECONDS - self.elapsed, "Starting")
        finally:
            if self.cancelled.is_set():
                job.cancel()

    def in_thread(self, work: Callable[[], T], note: str, seconds: float = math.inf) -> Future[T]:
        """Wait for a library call that cannot be interrupted. It goes on if the wait ends."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        # Not an executor's thread, which would hold up the server's exit.
        threading.Thread(target=run, daemon=True).start()
        for longest in self._slices(seconds, note):
            if futures.wait([outcome], longest).done:
                break
        return outcome

    def cancel_job(self, job: Job, seconds: float, note: str) -> bool:
        """Cancel the job, and return whether its processes were gone within `seconds`."""
        cancelling = self.in_thread(job.cancel, note, seconds)
        if not cancelling.done():
            return False
        cancelling.result()  # Raises what `cancel` raised.
        return True

    def _slices(self, seconds: float, note: str) -> Iterator[float]:
        """Divide `seconds` into one or more short waits, and check for a cancel after each."""
        self.note = note
        give_up = time.monotonic() + seconds
        while True:
            yield max(0, min(_SLICE_SECONDS, give_up - time.monotonic()))
            if self.cancelled.is_set():
                raise Cancelled("The client cancelled the call.")
            if time.monotonic() >= give_up:
                return


class Tool:
    """A function, and what its signature and docstring tell a client."""

    def __init__(
        self, function: Callable[[Any, Call], Output], hints: types.ToolAnnotations
    ) -> None:
        self.name = function.__name__
        self.function = function
        self.arguments: type[Arguments] = get_type_hints(function)["args"]
        self._hints = hints

    def listing(self) -> types.Tool:
        output: type[Output] = get_type_hints(self.function)["return"]
        paragraphs = (inspect.getdoc(self.function) or "").split("\n\n")
        return types.Tool(
            name=self.name,
            title=self._hints.title,
            description="\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs),
            input_schema=_flattened(self.arguments.model_json_schema()),
            output_schema=_flattened(output.model_json_schema(mode="serialization")),
            annotations=self._hints,
            _meta={"anthropic/maxResultSizeChars": REPLY_CHARACTERS},
        )


def tool(
    title: str,
    *,
    read_only: bool = False,
    destructive: bool = False,
    idempotent: bool = False,
    open_world: bool = False,
) -> Callable[[Callable[[Any, Call], Output]], Tool]:
    """Make a tool of `function(args, call)`. It runs in a thread of its own, and may block."""
    hints = types.ToolAnnotations(
        title=title,
        read_only_hint=read_only,
        destructive_hint=destructive,
        idempotent_hint=idempotent or read_only,
        open_world_hint=open_world,
    )
    return lambda function: Tool(function, hints)


def encodable(value: Any) -> Any:
    """Replace bytes that are not UTF-8. File names and diffs may hold them, and JSON cannot."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, list):
        return [encodable(item) for item in value]
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    return value


def _flattened(schema: dict[str, Any]) -> dict[str, Any]:
    """Inline each `$ref`, which some clients do not follow, and drop what tells them nothing."""
    definitions = schema.pop("$defs", {})
    schema.pop("description", None)

    def expand(node: Any) -> Any:
        if isinstance(node, list):
            return [expand(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = definitions.get(node.get("$ref", "").rpartition("/")[2], {}) | node
        found = {key: expand(item) for key, item in node.items() if key != "$ref"}
        # It validates nothing, and is untrue where null and an omitted argument differ.
        if found.get("default", ...) is None:
            del found["default"]
        # A property that is named "title" or "description" holds a schema, not a string.
        if isinstance(found.get("title"), str):
            del found["title"]
        if isinstance(found.get("description"), str):
            found["description"] = " ".join(found["description"].split())
        return found

    return dict(expand(schema))
