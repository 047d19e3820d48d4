"""Hot reload: switch to the edited files, say what changed or broke, and commit what is good."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from typing import Any

from cortexfs.config.builders.prompts import prompt_problems
from cortexfs.config.library import Config, Library, problems_of
from cortexfs.config.problems import Problem, errors_in
from cortexfs.config.reading import Loaded
from cortexfs.config.source import PROFILES, SETTINGS
from cortexfs.config.watching import Watcher, poll_briefly, scan
from cortexfs.home.history import History
from cortexfs.home.model import Shape

_MAX_NAMED = 5
_CREDENTIAL_FILES = (PROFILES, SETTINGS)


class Reload(Shape, frozen=True):
    """The notice of one reload. Paths are relative to the Home."""

    loaded: tuple[str, ...]
    refused: tuple[str, ...]
    """Edits that broke something. What they broke keeps its last good version."""
    problems: tuple[Problem, ...]
    removed: tuple[str, ...] = ()
    """Those of `loaded` that were deleted."""

    @property
    def text(self) -> str:
        present = [path for path in self.loaded if path not in self.removed]
        lines = [f"Reloaded {_listed(present)}."] if present else []
        if self.removed:
            lines.append(f"Removed {_listed(self.removed)}.")
        if self.refused:
            lines.append(
                f"The edit to {_listed(self.refused)} has errors; the last good version stays in use."
            )
        lines += [f"{problem.severity}: {problem}" for problem in self.problems[:20]]
        return "\n".join(lines)


OnReload = Callable[[Reload], Awaitable[None] | None]


async def keep_current(config: Config, on_reload: OnReload, *, resident: bool) -> None:
    home = config.home
    start = await asyncio.to_thread(scan, home)
    held: set[str] = set()
    if resident:
        # This loads everything. Git has yet to learn of the edits that were made while no owner ran.
        sound, held = await asyncio.to_thread(judge, config.current, start.files)
        await _commit(config.current, sound.loaded, "Keep the edits that were made by hand")

    async def reload(changed: Collection[str]) -> None:
        nonlocal held
        library = config.current = config.current.after(changed)
        try:
            notice, held = await asyncio.to_thread(judge, library, changed, held)
        except OSError as error:
            held = {*held, *changed}
            problem = Problem("error", str(error.filename), f"cannot be read: {error.strerror}")
            notice = Reload((), tuple(sorted(changed)), (problem,))
        verb = "Delete" if notice.removed == notice.loaded else "Edit"
        await _commit(library, notice.loaded, f"{verb} {_listed(notice.loaded)}")
        if (pending := on_reload(notice)) is not None:
            await pending

    if missed := await asyncio.to_thread(config.current.source.outdated):
        await reload(missed)
    if not resident:
        await poll_briefly(home, start)
    async with aclosing(Watcher(home).changes(start)) as changes:
        async for changed in changes:
            await reload(changed)


def judge(library: Library, changed: Collection[str], held: Collection[str] = ()) -> tuple[Reload, set[str]]:
    """Sort edits into good and broken. Those `held` back earlier count as loaded once they are sound."""
    edited = {*changed, *held}
    affected = [each for each in library.load_all().values() if not edited.isdisjoint(each.files)]
    problems = problems_of(each for each in affected if any(path in each.files for path in changed))
    broken = {path for each in affected for path in _to_blame(each, edited)}
    used = {path for each in affected for path in each.files}
    for path in sorted(edited - used):
        found = (
            prompt_problems(library.source, path)
            if path.startswith("prompts/") and path.endswith(".md")
            else []
        )
        problems += found if path in changed else []
        broken |= {path} if errors_in(found) else set()
    loaded = tuple(sorted(edited - broken))
    removed = tuple(path for path in loaded if not os.path.lexists(library.source.home.root / path))
    return Reload(loaded, tuple(sorted(broken.intersection(changed))), tuple(problems), removed), broken


def _to_blame(loaded: Loaded[Any], edited: set[str]) -> set[str]:
    """The edited files that the errors name, or else those that broke this definition from outside."""
    named = {error.file for error in errors_in(loaded.problems)}
    own = next(iter(loaded.files))
    if any(path.startswith("prompts/") for path in named):
        # The definition may have begun to name a broken prompt, or the file that a prompt extends is gone.
        gone = (path for path, content in loaded.files.items() if content is None)
        return edited.intersection([*named, own, *gone])
    if named & edited or own not in named:
        return named & edited
    # A prompt that is there and reads well is never the cause of another file's error.
    causes = (path for path, content in loaded.files.items() if content is None or path.startswith("config/"))
    return edited.intersection(causes)


async def _commit(library: Library, paths: Collection[str], message: str) -> None:
    """A file that was saved again since it was judged waits for its own reload."""
    source = library.source

    def secret_in(data: bytes) -> str | None:
        # A save may still land while Git works, with a credential that this library has not seen.
        newer = [path for path in _CREDENTIAL_FILES if source.without([path]).read(path) != source.read(path)]
        return library.secret_in(data) or (library.after(newer).secret_in(data) if newer else None)

    stale = await asyncio.to_thread(source.outdated)
    if shared := [path for path in paths if path not in stale and not path.endswith(".local.json")]:
        await History(source.home, secret_in).commit([source.home.root / path for path in shared], message)


def _listed(paths: Collection[str]) -> str:
    names = [path if path.isprintable() else ascii(path) for path in list(paths)[:_MAX_NAMED]]
    return ", ".join(names) + (f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else "")
