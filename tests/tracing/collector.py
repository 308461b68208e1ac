"""An OTLP/HTTP receiver on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Received(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    has_failed: bool
    attributes: dict
    service: str


class Collector(ThreadingHTTPServer):
    """While `answering` is clear, it leaves each request waiting."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.bodies, self.headers = [], [], []
        self.answering = threading.Event()
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender may have gone before it is answered."""

    def named(self, name):
        return sorted((span for span in self.spans if span.name == name), key=lambda s: s.start)

    def parent_of(self, span):
        return next((other for other in self.spans if other.id == span.parent), None)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self._body()
        if self.path == "/v1/traces":
            self.server.bodies.append(body)
            self.server.headers.append(self.headers)
            self.server.spans += list(_spans_in(body))
        self.server.answering.wait()
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _body(self):
        if length := self.headers["Content-Length"]:
            return self.rfile.read(int(length))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def log_message(self, *_):
        pass


def _spans_in(body):
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        service = _as_dict(group.resource.attributes)["service.name"]
        for span in (span for scope in group.scope_spans for span in scope.spans):
            ids = (part.hex() for part in (span.trace_id, span.span_id, span.parent_span_id))
            times = span.start_time_unix_nano, span.end_time_unix_nano
            has_failed = span.status.code == span.status.STATUS_CODE_ERROR
            yield Received(span.name, *ids, *times, has_failed, _as_dict(span.attributes), service)


def _as_dict(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}
