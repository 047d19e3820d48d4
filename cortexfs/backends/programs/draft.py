"""What a program has said since its last tool call. It enters the history with the next, or as the reply."""

from cortexfs.record.messages import Reasoning, Text


class Draft:
    def __init__(self) -> None:
        self._parts: list[Text | Reasoning] = []
        self._message: object = None
        self._cut = self._continued = False

    @property
    def is_cut_off(self) -> bool:
        """Whether its text broke off, and nothing has been said since."""
        return self._cut and any(isinstance(part, Text) for part in self._parts)

    def cut_off(self, *, continued: bool) -> None:
        """The message broke off. With `continued`, the next one is its rest, and else takes its place."""
        self._cut, self._continued = True, continued

    def say(self, text: str, message: object = None) -> None:
        """A later `message` makes an earlier one a mere thought."""
        if message != self._message and not (self._cut and self._continued):
            self._parts = [Reasoning(part.text) for part in self._parts]
        self._message, self._cut = message, self._cut and not text.strip()
        self._add(Text(text))

    def conclude(self, text: str) -> None:
        """The reply is exactly `text`, and whatever else was said is a mere thought."""
        if text != "".join(part.text for part in self._parts if isinstance(part, Text)):
            self.say(text, object())

    def think(self, text: str) -> None:
        self._add(Reasoning(text))

    def take(self) -> tuple[Text | Reasoning, ...]:
        parts, self._parts, self._cut = self._parts, [], False
        return tuple(parts)

    def _add(self, part: Text | Reasoning) -> None:
        if self._parts and type(self._parts[-1]) is type(part):
            part = type(part)(self._parts.pop().text + part.text)
        if part.text:
            self._parts.append(part)
