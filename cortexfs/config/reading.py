"""One attempt to load something: the files it read, the problems it met, and what came of it."""

from typing import Generic, TypeVar

import msgspec

from cortexfs.config.documents import Document
from cortexfs.config.problems import InvalidError, Problem, errors_in
from cortexfs.config.source import Content, Source, local_twin, to_text

T = TypeVar("T")


class Reading:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.files: dict[str, Content] = {}
        self.problems: list[Problem] = []

    def text(self, path: str) -> str | None:
        content = self.files[path] = self.source.read(path)
        return None if content is None else to_text(content, path)

    def document(self, path: str) -> Document | None:
        text = self.text(path)
        return None if text is None else Document(path, text, self.problems)

    def layers(self, path: str) -> list[Document]:
        """The file and its `.local` twin, as far as they exist."""
        return [found for file in (path, local_twin(path)) if (found := self.document(file))]

    def stop_on_errors(self) -> None:
        if errors := errors_in(self.problems):
            raise InvalidError(*errors)


class Loaded(msgspec.Struct, Generic[T], frozen=True):
    value: T | None
    """None when there is no such file, or when it is broken and never was good."""
    problems: tuple[Problem, ...]
    files: dict[str, Content]
    """What the outcome depends on, files that were looked for in vain included."""
    stale: bool = False
    """The value is the last good one, from before the errors."""

    def require(self) -> T:
        if self.value is None:
            raise InvalidError(*errors_in(self.problems))
        return self.value
