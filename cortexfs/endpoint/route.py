"""What the port is handed to serve, described without the web stack."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Literal, get_args, get_origin

import msgspec

from cortexfs.errors import CortexError
from cortexfs.home.model import Model

Method = Literal["GET", "POST", "PUT", "DELETE"]


class Download(msgspec.Struct, frozen=True):
    """A result that is sent as a file while it is made."""

    name: str
    media_type: str
    chunks: Iterator[bytes]


class Upload(Model, frozen=True, kw_only=True):
    """A request whose body is a file. Its other fields come from the query."""

    body: Any = None
    """A `Path` in the caller's own process, and an async iterator of bytes when it came over HTTP."""


class Signature(msgspec.Struct, frozen=True):
    method: Method
    path: str
    name: str
    description: str
    request: Any
    result: Any
    """`AsyncIterator[X]` is served as server-sent events, and each `X` then has a `seq`."""

    @classmethod
    def of(cls, method: Method, path: str, function: Callable[..., Any]) -> "Signature":
        types = function.__annotations__
        return cls(method, path, function.__name__, function.__doc__ or "", types["request"], types["return"])

    @property
    def has_body(self) -> bool:
        """Whether the request's fields come as JSON."""
        return self.method in ("POST", "PUT") and not self.uploads

    @property
    def uploads(self) -> bool:
        return issubclass(self.request, Upload)

    @property
    def streamed(self) -> Any | None:
        """The type of the events, when the result is a stream."""
        return get_args(self.result)[0] if get_origin(self.result) is AsyncIterator else None


class Route(msgspec.Struct, frozen=True):
    signature: Signature
    handle: Callable[[Any], Awaitable[Any]]


def refuse_unknown(given: object, decoded: object) -> None:
    """Decoding passes over a misspelt field, at any depth, and the request would run without it."""
    if isinstance(given, list) and isinstance(decoded, list | tuple):
        for pair in zip(given, decoded, strict=True):
            refuse_unknown(*pair)
    elif isinstance(given, dict) and isinstance(decoded, msgspec.Struct):
        known = dict(zip(decoded.__struct_encode_fields__, decoded.__struct_fields__, strict=True))
        for name, value in given.items():
            if name not in known:
                raise CortexError(f"Unknown field {name!r}. The fields there are: {', '.join(known)}.")
            refuse_unknown(value, getattr(decoded, known[name]))
