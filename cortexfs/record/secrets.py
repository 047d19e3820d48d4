"""Known secret values, and their removal from whatever is recorded or shown to a model."""

from collections.abc import Iterable, Mapping

import msgspec

from cortexfs.home.credentials import could_be_prose, parts_of, secrets_in

MASK = "[masked secret]"

_MASK_BYTES = MASK.encode()


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._texts: list[str] = []
        self._encoded: list[bytes] = []
        self.add(*values)

    def add(self, *values: str) -> None:
        texts = {*self._texts, *(text for value in values for text in parts_of(value.strip()))}
        forms = {form for text in texts for form in (text.encode(), msgspec.json.encode(text)[1:-1])}
        # Longest first, so that a secret which contains another is masked whole.
        self._texts = sorted(texts, key=len, reverse=True)
        self._encoded = sorted(forms, key=len, reverse=True)

    def add_environment(self, environment: Mapping[str, str], names: Iterable[str] = ()) -> None:
        self.add(*secrets_in(environment, set(names)).values())

    def mask(self, text: str) -> str:
        for secret in self._texts:
            text = text.replace(secret, MASK)
        return text

    def mask_bytes(self, data: bytes) -> bytes:
        """Mask UTF-8 or JSON. With nothing to mask, the same object comes back."""
        for secret in self._encoded:
            if data.find(secret) >= 0:  # On bytes, `in` first raises and drops a TypeError.
                data = data.replace(secret, _MASK_BYTES)
        return data

    def is_surely_in(self, data: bytes) -> bool:
        """Whether it holds a secret that cannot be there by chance."""
        return any(each in data and not could_be_prose(each.decode()) for each in self._encoded)

    def touches(self, data: bytes, start: int, end: int) -> bool:
        """Whether a secret lies in `data[start:end]`, wholly or in part."""
        return any(data.find(each, max(0, start - len(each)), end + len(each)) >= 0 for each in self._encoded)

    def unfinished(self, data: bytes) -> int:
        """How many bytes at the end of `data` could be the start of a secret."""
        longest = 0
        for secret in self._encoded:
            start = data.find(secret[0], max(0, len(data) - len(secret) + 1))
            while start >= 0 and not secret.startswith(data[start:]):
                start = data.find(secret[0], start + 1)
            if start >= 0:
                longest = max(longest, len(data) - start)
        return longest


class StreamMasker:
    """Masks a stream whose chunks may split a secret, by holding back an ending that could begin one."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        data = self._secrets.mask_bytes(self._held + chunk)
        cut = len(data) - self._secrets.unfinished(data)
        self._held = data[cut:]
        return data[:cut]

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held
