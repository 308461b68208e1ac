"""All that uses OpenTelemetry. It is imported only once `switch` has found tracing to be on."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opentelemetry import trace as api
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from claude_orchestrator import __version__
from claude_orchestrator.tracing import switch
from claude_orchestrator.tracing.facts import Beginning, Ending, Report, Trace

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_W3C = TraceContextTextMapPropagator()


class OpenSpan:
    """A span that has started, in the program's provider or else in one that the variables set up.

    With `ids` it takes over a span that another process has started and will never end.
    """

    def __init__(self, start: Beginning, *, in_program: bool, ids: Trace | None = None) -> None:
        self._own = None if in_program else _own_provider(_variables())
        self._tracer = api.get_tracer("claude_orchestrator", __version__, self._own)
        self._captures_content = switch.captures_content()
        parent = api.get_current_span()
        if _trace_of(parent) != start.parent:
            parent = _span_of(start.parent)
        self._span = (_with_ids(self._tracer, ids) if ids else self._tracer).start_span(
            _encodable(start.name),
            api.set_span_in_context(parent),
            attributes=_exportable(start.attributes),
            start_time=_nanoseconds(start.began_at),
        )
        trace = _trace_of(self._span)
        keeps_ids = "id_generator" in getattr(self._tracer, "__dict__", ())
        self.trace = trace and trace.replace(keeps_ids=keeps_ids)
        self.is_recording = self._span.is_recording()

    def end(self, report: Report) -> None:
        """End the span and its steps. With our own provider, wait until they are exported."""
        ending, steps = report
        within = api.set_span_in_context(self._span)
        for step in steps:
            tracer = self._tracer
            if self.trace and self.trace.keeps_ids:
                tracer = _with_ids(tracer, self.trace.of_step(step.id))
            began = _nanoseconds(step.began_at)
            self._close(tracer.start_span(step.name, within, start_time=began), step)
        self._close(self._span, ending)
        if self._own:
            self._own.force_flush()

    def _close(self, span: api.Span, ending: Ending) -> None:
        content = (self._captures_content and ending.content) or {}
        attributes = {**(ending.attributes or {}), **content, "error.type": ending.error}
        span.set_attributes(_exportable(attributes))
        if ending.error:
            span.set_status(api.StatusCode.ERROR)
        span.end(_nanoseconds(ending.ended_at) if ending.ended_at else None)


def current() -> Trace | None:
    """The program's current span, or else the one that started this process."""
    given = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
    inherited = api.get_current_span(_W3C.extract(given))
    return _trace_of(api.get_current_span()) or _trace_of(inherited)


@contextlib.contextmanager
def as_current(trace: Trace) -> Iterator[None]:
    ids = _span_of(trace).get_span_context()
    # It is one of ours, so a sampler must not take it for a remote parent.
    local = api.SpanContext(ids.trace_id, ids.span_id, False, ids.trace_flags, ids.trace_state)
    with api.use_span(
        api.NonRecordingSpan(local), record_exception=False, set_status_on_exception=False
    ):
        yield


class _FixedIds:
    """An IdGenerator for a span whose ids others have been told already."""

    def __init__(self, trace: Trace) -> None:
        self._context = _span_of(trace).get_span_context()

    def generate_trace_id(self) -> int:
        return self._context.trace_id

    def generate_span_id(self) -> int:
        return self._context.span_id

    def is_trace_id_random(self) -> bool:
        return bool(self._context.trace_flags & 2)


def _with_ids(tracer: api.Tracer, trace: Trace) -> api.Tracer:
    """The API has no way to choose an id. A copy leaves the SDK's tracer as it is for others."""
    tracer = copy.copy(tracer)
    vars(tracer)["id_generator"] = _FixedIds(trace)
    return tracer


def _trace_of(span: api.Span) -> Trace | None:
    headers: dict[str, Any] = {}
    if span.get_span_context().is_valid:
        _W3C.inject(headers, api.set_span_in_context(span))
    return Trace(**headers) if headers else None


def _span_of(trace: Trace | None) -> api.Span:
    return api.get_current_span(_W3C.extract(vars(trace))) if trace else api.INVALID_SPAN


def _variables() -> frozenset[tuple[str, str]]:
    return frozenset(item for item in os.environ.items() if item[0].startswith("OTEL_"))


@functools.cache
def _own_provider(_variables: object) -> TracerProvider:
    """The SDK reads the variables itself. It is never made the global provider."""
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "claude-orchestrator"}))
    module = f"opentelemetry.exporter.otlp.proto.{switch.transport()}.trace_exporter"
    exporter = importlib.import_module(module).OTLPSpanExporter()
    # The SDK's own shutdown would wait for the collector for half a minute.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


def _exportable(attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _encodable(value) if isinstance(value, str) else value
        for name, value in attributes.items()
        if value is not None
    }


def _encodable(text: str) -> str:
    """For one lone surrogate, an exporter drops all that it was to send."""
    return text.encode(errors="replace").decode()


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
