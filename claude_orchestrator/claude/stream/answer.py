"""Claude's last answer, put together from its pieces. The CLI reports only the last piece."""

from __future__ import annotations

from typing import Any

# How the CLI has the model go on with a reply that was cut off.
GO_ON = "Output token limit hit."


class Answer:
    """It takes the events of a stream, or the entries of a transcript."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._message_id: object = None
        self._goes_on = False

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add(self, event: dict[str, Any]) -> None:
        if event.get("parent_tool_use_id") or event.get("isSidechain"):
            return
        match event:
            case {"type": "user", "message": {"content": content}}:
                self._goes_on = self._message_id is not None and text_of(content).startswith(GO_ON)
            case {"type": "assistant", "message": {"model": "<synthetic>"}}:
                pass
            case {"type": "assistant", "message": dict(message)}:
                text, message_id = text_of(message.get("content")), message.get("id")
                if self._goes_on or (message_id and message_id == self._message_id):
                    self._pieces.append(text)
                elif text.strip():
                    self._pieces = [text]
                else:
                    self._message_id = None
                    return
                self._message_id = message_id

    def ends_with(self, reported: str) -> bool:
        return self.text.rstrip().endswith(reported.strip())

    def settle(self, reported: str) -> None:
        """Take what the CLI gives as the answer, unless that is only the end of it, or nothing."""
        if not self.ends_with(reported) or (len(self._pieces) <= 1 and reported.strip()):
            self._pieces = [reported]
        self._message_id, self._goes_on = None, False


def blocks_of(content: Any, kind: str) -> list[dict[str, Any]]:
    blocks = content if isinstance(content, list) else ()
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == kind]


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    texts = (block.get("text") for block in blocks_of(content, "text"))
    return "".join(text for text in texts if isinstance(text, str))
