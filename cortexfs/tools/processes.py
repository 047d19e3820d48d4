"""The one place where child processes start. It owns their environment, their output and their end."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar, cast

import msgspec

from cortexfs.errors import CortexError
from cortexfs.home.credentials import is_secret_name

Inherit = Literal["scrubbed", "all", "none"]
"""How much of our environment a child starts from. `scrubbed` leaves out every credential."""
Channel = Literal["stdout", "stderr"]
OnOutput = Callable[[Channel, bytes], None]

GUARD = (sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py")))
OPENS_DOORS = re.compile(r"(^|_)(SECRET_|AUTH_SOCK$)")
"""Variables that give access, beyond those whose values are masked."""
LONGEST_LINE = 64 << 20
KEPT_OUTPUT = 8 << 20
DRAIN_SECONDS = 1.0


def is_credential(name: str) -> bool:
    return is_secret_name(name) or bool(OPENS_DOORS.search(name))


class Closable(Protocol):
    def close(self) -> Awaitable[None]: ...


R = TypeVar("R", bound=Closable)


class Finished(msgspec.Struct, frozen=True):
    code: int
    """The exit status, or 128 plus the signal."""
    stdout: str
    stderr: str
    """Of each stream, the last 8 MiB."""
    timed_out: bool = False


class Child(asyncio.SubprocessProtocol):
    """A running program. Once it exits or is stopped, none of its descendants is left."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    """Read both to their end, unless `on_output` takes what they carry."""

    def __init__(self, lifeline: int, on_output: OnOutput | None) -> None:
        loop = asyncio.get_running_loop()
        self._streams = asyncio.subprocess.SubprocessStreamProtocol(LONGEST_LINE, loop)
        self._lifeline: int | None = lifeline
        self._on_output = on_output
        self._failure: Exception | None = None
        self._drain: asyncio.TimerHandle | None = None
        self.ended: asyncio.Future[int] = loop.create_future()

    async def wait(self) -> int:
        """The exit status, once all output has arrived."""
        code = await asyncio.shield(self.ended)
        if self._failure:
            raise self._failure
        return code

    async def stop(self) -> int:
        """SIGTERM to it and all its descendants, then SIGKILL a second later. Safe to call again."""
        self.release()
        return await asyncio.shield(self.ended)

    def release(self) -> None:
        """Begin to stop, without waiting."""
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        streams = self._streams
        streams.connection_made(transport)
        self.stdin, self.stdout, self.stderr = cast(Any, (streams.stdin, streams.stdout, streams.stderr))
        self._pipes = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if self._on_output is None:
            self._streams.pipe_data_received(fd, data)
        elif self._failure is None:
            try:
                self._on_output("stdout" if fd == 1 else "stderr", cast(bytes, data))
            except (CortexError, OSError) as error:
                self._failure = error
                self.release()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._streams.pipe_connection_lost(fd, exc)

    def pause_writing(self) -> None:
        self._streams.pause_writing()

    def resume_writing(self) -> None:
        self._streams.resume_writing()

    def process_exited(self) -> None:
        self.release()
        # A process that got away, as one can on macOS, must not keep us waiting on its pipes.
        self._drain = asyncio.get_running_loop().call_later(DRAIN_SECONDS, self._pipes.close)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._drain:
            self._drain.cancel()
        self._pipes.close()
        code = cast(int, self._pipes.get_returncode())
        self.ended.set_result(code if code >= 0 else 128 - code)


class Processes:
    """All children of this runtime. Each has an owner, usually a session's id, and ends with it."""

    def __init__(self, secret_names: Callable[[], Iterable[str]] = tuple) -> None:
        self._secret_names = secret_names
        self._children: dict[str, set[Child]] = {}
        self._resources: dict[str, dict[object, Any]] = {}

    def environment(
        self, extra: Mapping[str, str] | None = None, inherit: Inherit = "scrubbed"
    ) -> dict[str, str]:
        base = {} if inherit == "none" else dict(os.environ)
        if inherit == "scrubbed":
            keys = set(self._secret_names())
            base = {
                name: value for name, value in base.items() if name not in keys and not is_credential(name)
            }
        return {**base, **(extra or {})}

    async def start(
        self,
        command: Sequence[str],
        *,
        owner: str,
        cwd: Path,
        env: Mapping[str, str] | None = None,
        inherit: Inherit = "scrubbed",
        on_output: OnOutput | None = None,
    ) -> Child:
        """Start a program with its three streams piped. `env` is added to what it inherits."""
        environment = self.environment(env, inherit)
        _check(command[0], cwd, environment)
        watched, lifeline = os.pipe()
        child = Child(lifeline, on_output)
        spawning = asyncio.ensure_future(
            asyncio.get_running_loop().subprocess_exec(
                lambda: child,
                *GUARD,
                str(watched),
                *command,
                cwd=cwd,
                env=environment,
                pass_fds=(watched,),
                start_new_session=True,
            )
        )
        spawning.add_done_callback(lambda _: os.close(watched))
        try:
            # Cancelled at this point, asyncio would kill the guard and so set its command free.
            await asyncio.shield(spawning)
        except asyncio.CancelledError:
            child.release()
            await asyncio.wait([spawning])
            if not spawning.exception():
                await child.stop()
            raise
        except (OSError, ValueError) as error:
            child.release()
            raise CortexError(f"Cannot start {command[0]}: {error}") from error
        self._children.setdefault(owner, set()).add(child)
        child.ended.add_done_callback(lambda _: self._forget(owner, child))
        return child

    async def run(
        self,
        command: Sequence[str],
        *,
        owner: str,
        cwd: Path,
        timeout: float | None,
        env: Mapping[str, str] | None = None,
        inherit: Inherit = "scrubbed",
        stdin: bytes = b"",
    ) -> Finished:
        """Run a program to its end. The timeout, in seconds, and cancellation end all its processes."""
        output = {"stdout": bytearray(), "stderr": bytearray()}

        def collect(channel: Channel, data: bytes) -> None:
            output[channel] += data
            del output[channel][:-KEPT_OUTPUT]

        child = await self.start(command, owner=owner, cwd=cwd, env=env, inherit=inherit, on_output=collect)
        child.stdin.write(stdin)
        child.stdin.close()
        try:
            in_time, _ = await asyncio.wait([child.ended], timeout=timeout)
        finally:
            code = await child.stop()
        stdout, stderr = (data.decode(errors="replace") for data in output.values())
        return Finished(code, stdout, stderr, timed_out=not in_time)

    def resource(self, owner: str, key: object, make: Callable[[], R]) -> R:
        """What lives as long as the owner's processes do, such as a server connection. Made on first use."""
        held = self._resources.setdefault(owner, {})
        if key not in held:
            held[key] = make()
        return cast(R, held[key])

    def held(self, owner: str, key: object) -> Any:
        """The resource, if it has been made."""
        return self._resources.get(owner, {}).get(key)

    async def end(self, owner: str) -> None:
        """End all that the owner started. It may start more afterwards."""
        if children := self._children.get(owner):
            await asyncio.gather(*(child.stop() for child in children))
        for resource in self._resources.pop(owner, {}).values():
            await resource.close()

    async def close(self) -> None:
        await asyncio.gather(*map(self.end, self._children.keys() | self._resources.keys()))

    def _forget(self, owner: str, child: Child) -> None:
        self._children[owner].discard(child)
        if not self._children[owner]:
            del self._children[owner]


def _check(program: str, cwd: Path, environment: Mapping[str, str]) -> None:
    if not cwd.is_dir():
        raise CortexError(f"Cannot start {program}: the folder {cwd} does not exist.")
    if not shutil.which(cwd / program if "/" in program else program, path=environment.get("PATH")):
        raise CortexError(f"Cannot start {program}: there is no such program. Install it, or put it on PATH.")


async def last_words(stream: asyncio.StreamReader) -> str:
    """Read a stream to its end, and return the last of it: what explains a program's failure."""
    tail = b""
    while chunk := await stream.read(1 << 16):
        tail = (tail + chunk)[-2000:]
    return tail.decode(errors="replace").strip()


def probe(command: Sequence[str]) -> str | None:
    """Try a program that ends at once, blocking. Returns its complaint, or None when it works."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (
        (done.stderr.decode(errors="replace").strip() or f"exit {done.returncode}")
        if done.returncode
        else None
    )
