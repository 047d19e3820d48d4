"""What a program has said since its last tool call. It enters the history with the next, or as the reply."""

from cortexfs.record.messages import Reasoning, Text


class Draft:
    def __init__(self) -> None:
        self._parts: list[Text | Reasoning] = []
        self._message: object = None

    def say(self, text: str, message: object = None) -> None:
        """A later `message` makes an earlier one a mere thought."""
        if message != self._message:
            self._parts = [Reasoning(part.text) for part in self._parts]
            self._message = message
        self._add(Text(text))

    def think(self, text: str) -> None:
        self._add(Reasoning(text))

    def take(self) -> tuple[Text | Reasoning, ...]:
        parts, self._parts = self._parts, []
        return tuple(parts)

    def _add(self, part: Text | Reasoning) -> None:
        if self._parts and type(self._parts[-1]) is type(part):
            part = type(part)(self._parts.pop().text + part.text)
        if part.text:
            self._parts.append(part)
