"""Operations: one definition is an HTTP route, its OpenAPI entry and what the command line calls.

    @direct("GET", "/v1/threads/{id}")
    def thread_status(home: Home, request: ById) -> ThreadView:
        '''The docstring describes the route.'''

The request is one struct. Its fields come from the path where they are named there, and otherwise from
the query (GET, DELETE) or the JSON body. The annotations of `request` and of the result are real types.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

import msgspec

from cortexfs.endpoint.route import Method, Route, Signature
from cortexfs.errors import ConflictError
from cortexfs.home.model import Model
from cortexfs.home.paths import Home

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime

Request = TypeVar("Request")
Result = TypeVar("Result")


class Nothing(Model, frozen=True):
    """The request of an operation that takes no input."""


class ById(Model, frozen=True):
    id: str


class Operation(msgspec.Struct, Generic[Request, Result], frozen=True):
    signature: Signature
    function: Callable[..., Any]
    needs: Literal["files", "owner", "server"]

    async def on_files(self, home: Home, request: Request) -> Result:
        result: Result
        if inspect.iscoroutinefunction(self.function):
            result = await self.function(home, request)
        else:
            # Reading a long journal must not stall the agents that share the owner's event loop.
            result = await asyncio.to_thread(self.function, home, request)
        return result

    async def on_runtime(self, runtime: "Runtime", request: Request) -> Result:
        if self.needs == "files":
            return await self.on_files(runtime.home, request)
        self.check_owner(resident=runtime.resident)
        result: Result = await self.function(runtime, request)
        return result

    def check_owner(self, *, resident: bool) -> None:
        if self.needs == "server" and not resident:
            raise ConflictError("This needs a server. Start one with `cortexfs serve --detach`.")


class direct(msgspec.Struct, frozen=True):
    """An operation that needs no lock on the Home: a read, or a write that has a guard of its own."""

    method: Method
    path: str

    @overload
    def __call__(
        self, function: Callable[[Home, Request], Awaitable[Result]]
    ) -> Operation[Request, Result]: ...

    @overload
    def __call__(self, function: Callable[[Home, Request], Result]) -> Operation[Request, Result]: ...

    def __call__(self, function: Callable[[Home, Any], Any]) -> Operation[Any, Any]:
        return Operation(Signature.of(self.method, self.path, function), function, "files")


def owned(
    method: Method, path: str, *, server: bool = False
) -> Callable[[Callable[["Runtime", Request], Awaitable[Result]]], Operation[Request, Result]]:
    """An operation of the Home's owner. With `server`, it starts work that outlives the call."""
    needs: Literal["owner", "server"] = "server" if server else "owner"
    return lambda function: Operation(Signature.of(method, path, function), function, needs)


def all_operations() -> Iterator[Operation[Any, Any]]:
    import pkgutil

    package = import_module("cortexfs.runtime.api")
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        for value in vars(import_module(found.name)).values():
            if isinstance(value, Operation) and value.function.__module__ == found.name:
                yield value


def routes(runtime: "Runtime") -> list[Route]:
    """What the owner's port serves."""
    return [Route(each.signature, partial(each.on_runtime, runtime)) for each in all_operations()]
