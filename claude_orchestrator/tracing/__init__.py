"""OpenTelemetry spans, which know nothing of jobs. See docs/tracing.md."""
