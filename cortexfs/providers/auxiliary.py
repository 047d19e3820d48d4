"""Reads the usage of calls that hold no conversation: embeddings, reranking and audio."""

import msgspec

from cortexfs.providers.parser import Parser, Part, Wire
from cortexfs.providers.usage import RawUsage, Usage, openai_usage


class _Result(Wire):
    usage: RawUsage | None = None


class AuxiliaryParser(Parser):
    """The body may be anything, such as sound, so whatever arrives counts as complete."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self.stop = "end"
        self._usage: RawUsage | None = None

    def event(self, data: bytes) -> str:
        if data.startswith(b"{") and b'"usage"' in data:
            self._usage = msgspec.json.decode(data, type=_Result).usage
        return ""

    def whole(self, data: bytes) -> None:
        self.event(data.lstrip())

    def parts(self) -> list[Part]:
        return []

    def usage(self) -> Usage | None:
        return openai_usage(self._usage, generates=False) if self._usage else None
