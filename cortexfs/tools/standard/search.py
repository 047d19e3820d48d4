"""Glob and Grep. They skip what Git ignores, follow no link, and leave out what rules withhold."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from msgspec import Meta

from cortexfs.tools.base import Access, Arguments, Tool, ToolContext, ToolError
from cortexfs.tools.safety.safe_files import LARGEST_FILE, TooLargeError, read_file
from cortexfs.tools.standard.files import clip, text_lines
from cortexfs.tools.standard.ignores import Ignores, ignores_above, ignores_in, is_ignored
from cortexfs.tools.text_files import decode

if TYPE_CHECKING:
    import regex

SECONDS = 20
MOST_FILES = 500
MOST_ALTERNATIVES = 256
BRACES = re.compile(r"\{([^{}]*)\}")
LONGEST_HIT = 500
SKIPPED_SOME = " What Git ignores was skipped: to look there, give it as the path."
TOO_SLOW = f"The search took more than {SECONDS} seconds. Narrow the path, or simplify the pattern."

Folder = Annotated[str, Meta(description="Where to look. The workspace, if left out.")]
Count = Annotated[int, Meta(ge=0, le=100)]


class Glob(Arguments, frozen=True):
    pattern: Annotated[str, Meta(min_length=1, max_length=1000, description="Such as src/**/*.{ts,tsx}")]
    path: Folder = "."


class Grep(Arguments, frozen=True):
    pattern: Annotated[
        str, Meta(min_length=1, max_length=10_000, description="A regular expression, for one line.")
    ]
    path: Folder = "."
    glob: Annotated[str, Meta(max_length=1000, description="Only files that match, such as *.py")] = ""
    output_mode: Literal["content", "files_with_matches", "count"] = "content"
    ignore_case: bool = msgspec.field(default=False, name="-i")
    before: Count = msgspec.field(default=0, name="-B")
    after: Count = msgspec.field(default=0, name="-A")
    around: Count = msgspec.field(default=0, name="-C")
    head_limit: Annotated[int, Meta(ge=1, le=10_000)] = 250


class Walk:
    def __init__(self, tool: str, context: ToolContext) -> None:
        self.root = context.accesses[0].target
        self.skipped_some = False
        self._tool = tool
        self._gate = context.gate
        self._workspace = f"{context.site.workspace}/"
        self._deadline = time.monotonic() + SECONDS

    def seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def shown(self, path: str) -> str:
        return path.removeprefix(self._workspace)

    def files(self, pattern: str) -> Iterator[str]:
        if not os.path.exists(self.root):
            raise ToolError(f"{self.root} does not exist.")
        if not os.path.isdir(self.root):
            return iter([self.root])
        wanted = _file_filter(pattern)
        return (
            path
            for path in self._below(self.root, ignores_above(self.root, self._workspace))
            if wanted(os.path.relpath(path, self.root))
        )

    def _below(self, root: str, inherited: Ignores) -> Iterator[str]:
        ignores_by_folder = {root: inherited}
        for folder, folders, names in os.walk(root):
            self.seconds_left()
            ignores = ignores_by_folder.pop(folder)
            if ".gitignore" in names or ".git" in folders:
                ignores = ignores + ignores_in(folder)
            folders[:] = [name for name in sorted(folders) if self._takes(folder, name, "/", ignores)]
            ignores_by_folder.update((os.path.join(folder, name), ignores) for name in folders)
            yield from (
                os.path.join(folder, name) for name in sorted(names) if self._takes(folder, name, "", ignores)
            )

    def _takes(self, folder: str, name: str, slash: str, ignores: Ignores) -> bool:
        path = os.path.join(folder, name)
        if name == ".git":
            return False
        if is_ignored(path + slash, ignores):
            self.skipped_some = True
            return False
        return self._gate.may_search(self._tool, path, self.root)


def _file_filter(pattern: str) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    patterns = [pattern.removeprefix("./") or "*"]
    while first := next((one for one in patterns if BRACES.search(one)), None):
        patterns.remove(first)
        braces = next(BRACES.finditer(first))
        patterns += [
            first[: braces.start()] + choice + first[braces.end() :] for choice in braces[1].split(",")
        ]
        if len(patterns) > MOST_ALTERNATIVES:
            raise ToolError(f"The pattern has more than {MOST_ALTERNATIVES} alternatives.")
    if any(one.count("*") > 8 for one in patterns):
        raise ToolError("The pattern has more than 8 stars.")
    # Brackets are as often part of a name, as in app/[slug]/page.tsx. A leading # would make a comment.
    patterns += [re.sub(r"(?<!\\)([][]|^#)", r"\\\1", one) for one in patterns]
    try:
        return GitIgnoreSpec.from_lines(["*", *patterns] if pattern.startswith("!") else patterns).match_file
    except ValueError as error:
        raise ToolError(f"The pattern is not valid: {error}") from error


async def _listing(lines: Callable[[], Iterator[str]], limit: int, walk: Walk) -> str:
    try:
        found = await asyncio.to_thread(lambda: list(islice(lines(), limit + 1)))
    except TimeoutError:
        raise ToolError(TOO_SLOW) from None
    if len(found) > limit:
        found[limit] = f"[Only the first {limit} are shown. Narrow the search.]"
    return "\n".join(found) or "Nothing matches." + SKIPPED_SOME * walk.skipped_some


def _split(arguments: Glob) -> tuple[str, str]:
    """Move the folders that a pattern begins with into the path, where permissions see them."""
    folder = os.path.dirname(re.split(r"[*?\[{]", arguments.pattern)[0])
    rest = arguments.pattern[len(folder) :]
    return os.path.join(arguments.path, os.path.expanduser(folder)), rest


def _as_pattern(glob: str, walk: Walk) -> str:
    """Models also write a list with commas or spaces, and a path from the workspace or from the top."""
    patterns = [glob] if "{" in glob or glob.startswith("!") else re.split(r",\s*|\s+(?=\*\.)", glob)
    starts = (f"{walk.root}/", f"{walk.shown(walk.root)}/")
    for index, pattern in enumerate(map(str.strip, patterns)):
        start = next((start for start in starts if pattern.startswith(start)), None)
        patterns[index] = f"{{{pattern},/{pattern.removeprefix(start)}}}" if start else pattern
    return f"{{{','.join(patterns)}}}" if len(patterns) > 1 else patterns[0]


async def glob(arguments: Glob, context: ToolContext) -> str:
    walk = Walk("Glob", context)
    return await _listing(lambda: map(walk.shown, walk.files(_split(arguments)[1])), MOST_FILES, walk)


async def grep(arguments: Grep, context: ToolContext) -> str:
    import regex

    if any(int(count) > 1000 for count in re.findall(r"\{(\d{1,12})", arguments.pattern)):
        raise ToolError("The pattern repeats something more than 1,000 times.")
    try:
        pattern = regex.compile(
            arguments.pattern, regex.MULTILINE | (regex.IGNORECASE if arguments.ignore_case else 0)
        )
    except (regex.error, RecursionError) as error:
        raise ToolError(f"The pattern is not a valid regular expression: {error}") from error
    walk = Walk("Grep", context)

    too_large: list[str] = []

    def lines() -> Iterator[str]:
        for path in walk.files(_as_pattern(arguments.glob, walk)):
            try:
                file = decode(read_file(path))
            except (OSError, ToolError) as error:
                if path == walk.root:
                    raise
                # A link, a device or an unreadable file is passed over, like a binary one.
                too_large.extend([walk.shown(path)] if isinstance(error, TooLargeError) else [])
            else:
                if file:
                    yield from _grep_file(
                        walk.shown(path), text_lines(file, context), pattern, arguments, walk
                    )
                elif path == walk.root:
                    raise ToolError(f"{path} is not a text file, or not UTF-8.")

    found = await _listing(lines, arguments.head_limit, walk)
    if too_large:
        found += f"\n[Not searched, being over {LARGEST_FILE >> 20} MiB: {clip(', '.join(too_large))}]"
    return found


def _grep_file(
    name: str, lines: list[str], pattern: "regex.Pattern[str]", arguments: Grep, walk: Walk
) -> Iterator[str]:
    # One search rules out most files, unless the pattern could tell a line from the whole.
    by_line_only = re.search(r"\\[AZz]|\(\?<?!", pattern.pattern)
    if not (by_line_only or pattern.search("\n".join(lines), timeout=walk.seconds_left(), concurrent=True)):
        return
    searches = (pattern.search(line, timeout=walk.seconds_left()) for line in lines)
    hits = {index: found.span() for index, found in enumerate(searches) if found}
    if hits and arguments.output_mode != "content":
        yield f"{name}:{len(hits)}" if arguments.output_mode == "count" else name
        return
    before, after = arguments.before or arguments.around, arguments.after or arguments.around
    for index in sorted(
        {near for hit in hits for near in range(max(hit - before, 0), min(hit + after + 1, len(lines)))}
    ):
        mark = ":" if index in hits else "-"
        start, end = hits.get(index, (0, 0))
        skipped = max(start - LONGEST_HIT // 5, 0) if end > LONGEST_HIT else 0
        yield f"{name}{mark}{index + 1}{mark}{clip(lines[index], LONGEST_HIT, skipped)}"


GLOB = Tool(
    "Glob",
    "List files whose path matches a pattern. A pattern without a slash matches at any depth. "
    "Skips what Git ignores.",
    Glob,
    glob,
    lambda arguments: [Access("read", _split(arguments)[0])],
    read_only=True,
)
GREP = Tool(
    "Grep",
    "Search the contents of files. -i ignores case; -A, -B and -C add lines of context. "
    "Skips what Git ignores.",
    Grep,
    grep,
    lambda arguments: [Access("read", arguments.path)],
    read_only=True,
)
