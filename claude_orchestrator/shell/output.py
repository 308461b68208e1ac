"""A stream of any length, kept in bounded memory."""

from __future__ import annotations

import codecs


class HeadAndTail:
    """The first and the last bytes of a stream, `limit` in all."""

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()

    @property
    def truncated(self) -> bool:
        return self.size > self._limit

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._limit // 2 - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: max(0, len(self._head) + len(self._tail) - self._limit)]

    def text(self) -> str:
        if not self.truncated:
            return (self._head + self._tail).decode(errors="replace")
        # A character that a cut divides is left out whole.
        decoder = text_decoder()
        head = decoder.decode(bytes(self._head))
        tail = self._tail[:3].lstrip(bytes(range(0x80, 0xC0))) + self._tail[3:]
        missing = self.size - len(self._head) + len(decoder.getstate()[0]) - len(tail)
        return f"{head}\n[{missing} bytes left out]\n{tail.decode(errors='replace')}"


def text_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")(errors="replace")
