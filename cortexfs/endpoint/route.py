"""What the port is handed to serve, described without the web stack."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

Method = Literal["GET", "POST", "PUT", "DELETE"]


@dataclass(frozen=True)
class Signature:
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
        return self.method in ("POST", "PUT")

    @property
    def streamed(self) -> Any | None:
        """The type of the events, when the result is a stream."""
        return get_args(self.result)[0] if get_origin(self.result) is AsyncIterator else None


@dataclass(frozen=True)
class Route:
    signature: Signature
    handle: Callable[[Any], Awaitable[Any]]
