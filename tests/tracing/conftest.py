import pytest

from tests.tracing.collector import Collector


@pytest.fixture(autouse=True)
def patient(model, monkeypatch):
    """On a crowded machine, an export may take longer than we wait for it by default."""
    monkeypatch.setenv("OTEL_BSP_EXPORT_TIMEOUT", "20000")


@pytest.fixture
def collector(model, monkeypatch):
    """The standard variable names it, for every process that the test starts."""
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        # On a crowded machine, the CLI may need longer to send its spans than we give it.
        monkeypatch.setenv("CLAUDE_CODE_OTEL_SHUTDOWN_TIMEOUT_MS", "10000")
        yield collector
