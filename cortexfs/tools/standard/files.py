"""Read, Write and Edit."""

import os
import re
from itertools import zip_longest
from typing import Annotated

from msgspec import Meta

from cortexfs.record.secrets import MASK
from cortexfs.tools.base import Access, Arguments, Picture, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.safety.safe_files import LARGEST_FILE, read_file, write_file
from cortexfs.tools.safety.sandbox import MACOS, Sandbox
from cortexfs.tools.safety.sandbox_profiles import TEMPORARY
from cortexfs.tools.seen_files import has_changed, seen
from cortexfs.tools.text_files import MARK, TextFile, decode, encode

PICTURE_START = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)
LARGEST_PICTURE = 3_750_000
"""In Base64 this is 5 MB, the most that providers accept."""
MOST_LINES = 2000
LONGEST_LINE = 2000
LONGEST_READ = 80_000
CR = "\r"
CLIPPED = re.compile(r" \[… [\d,]+ more characters\]")

FilePath = Annotated[str, Meta(min_length=1, description="Absolute, or relative to the workspace.")]


class Read(Arguments, frozen=True):
    file_path: FilePath
    offset: Annotated[int, Meta(ge=0, description="The first line, counted from 1.")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines.")] = MOST_LINES


class Write(Arguments, frozen=True):
    file_path: FilePath
    content: str


class Edit(Arguments, frozen=True):
    file_path: FilePath
    old_string: Annotated[str, Meta(min_length=1)]
    new_string: str
    replace_all: bool = False


def text_lines(file: TextFile, context: ToolContext) -> list[str]:
    """Secrets are masked before lines are cut, since half a secret would no longer be recognised."""
    text = context.log.tree.secrets.mask(file.plain)
    return text.removesuffix("\n").split("\n") if text else []


def clip(line: str, limit: int = LONGEST_LINE, start: int = 0) -> str:
    before = f"[{start:,} characters …] " if start else ""
    rest = len(line) - start - limit
    return before + line[start : start + limit] + (f" [… {rest:,} more characters]" if rest > 0 else "")


async def read(arguments: Read, context: ToolContext) -> ToolResult:
    path = context.accesses[0].target
    if path.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp")):
        picture = as_picture(path, read_file(path))
        return ToolResult(f"The image {os.path.basename(path)}.", pictures=(picture,))
    file = _read_text(path)
    lines = text_lines(file, context)
    shown = _numbered(lines, max(arguments.offset, 1), arguments.limit)
    if not file.is_utf8:
        shown += "\n[It has bytes that are not UTF-8, each shown as \ufffd.]"
    now = seen(path, file, context)
    # A look at a few lines does not show what changed in the others.
    is_glance = arguments.offset > 1 or arguments.limit < min(len(lines), MOST_LINES)
    return ToolResult(shown, events=() if is_glance and has_changed(now, context) else (now,))


def _read_text(path: str) -> TextFile:
    data = read_file(path)
    if (file := decode(data)) is None:
        raise ToolError(f"{path} is not a text file, or not UTF-8 ({len(data):,} bytes).")
    return file


def as_picture(name: str, data: bytes) -> Picture:
    """A provider refuses the whole conversation over one bad image, so the bytes must say what they are."""
    kind = PICTURE_START.match(data)
    if kind is None:
        raise ToolError(f"{name} is not a PNG, JPEG, GIF or WebP image.")
    if len(data) > LARGEST_PICTURE:
        raise ToolError(f"{name} is larger than {LARGEST_PICTURE:,} bytes. Scale it down first.")
    return Picture(f"image/{kind.lastgroup}", data)


def _numbered(lines: list[str], first: int, count: int) -> str:
    if not lines:
        return "The file is empty."
    if first > len(lines):
        raise ToolError(f"The file has only {len(lines)} lines.")
    shown: list[str] = []
    size = 0
    for number, line in enumerate(lines[first - 1 : first - 1 + count], first):
        shown.append(f"{number}\t{clip(line)}")
        size += len(shown[-1]) + 1
        if size > LONGEST_READ:
            break
    following = first + len(shown)
    if following <= len(lines):
        shown.append(f"[The file has {len(lines)} lines. Go on with offset {following}.]")
    return "\n".join(shown)


async def write(arguments: Write, context: ToolContext) -> ToolResult:
    if arguments.file_path.endswith("/"):
        raise ToolError(f"{arguments.file_path} names a folder. Write a file in it, and the folder is made.")
    path, text = context.accesses[0].target, arguments.content
    before = _present(path)
    _refuse_new_masks(before.text, text)
    if before.text:
        _refuse_unseen_change(path, before, context)
        _refuse_clipped_lines(before.text, text)
    _refuse_mixing(before, text)
    done = f"Wrote {arguments.file_path}.{_whereabouts(path, context)}"
    # The model saw neither the line ends nor the mark, so it cannot have meant to change them.
    if before.newline != "\n" and "\r" not in text:
        text = text.replace("\n", before.newline)
        done += f" It keeps its {'CR' if before.newline == CR else 'CRLF'} line ends."
    if before.text.startswith(MARK):
        text = MARK + text.removeprefix(MARK)
    write_file(path, encode(text))
    return await _report(done, path, TextFile(text), context)


def _whereabouts(path: str, context: ToolContext) -> str:
    """Under bubblewrap, commands have a `/tmp` of their own."""
    confinement = context.gate.confinement() if path.startswith(TEMPORARY) and not MACOS else None
    held = context.processes.held(context.log.session, Sandbox)
    if confinement is None or confinement.level(path) or (held and path.startswith(f"{held.scratch}/")):
        return ""
    return " Sandboxed commands have their own /tmp, and do not see it. For them, write in $TMPDIR."


def _present(path: str) -> TextFile:
    """Empty where there is no text that `Read` could show."""
    is_small_file = os.path.isfile(path) and os.path.getsize(path) <= LARGEST_FILE
    return (decode(read_file(path)) if is_small_file else None) or TextFile("")


async def edit(arguments: Edit, context: ToolContext) -> ToolResult:
    path = context.accesses[0].target
    before = _read_text(path)
    _refuse_mixing(before, arguments.old_string + arguments.new_string)
    after, count = edited(before, arguments)
    _refuse_new_masks(before.text, after)
    write_file(path, encode(after))
    places = f" in {count} places" if count > 1 else ""
    result = await _report(f"Edited {arguments.file_path}{places}.", path, TextFile(after), context)
    # An edit keeps what somebody else changed, but does not show it.
    return ToolResult(result.text) if has_changed(seen(path, before, context), context) else result


def edited(before: TextFile, arguments: Edit) -> tuple[str, int]:
    """Line ends match either way. New lines end as those that they replace do, or else as the file's."""
    if arguments.old_string == arguments.new_string:
        raise ToolError("old_string and new_string are the same.")
    old, new = (re.split(r"\r?\n", text) for text in (arguments.old_string, arguments.new_string))
    usual = before.newline
    line_end = CR if usual == CR else r"\r?\n"

    def replacement(found: re.Match[str]) -> str:
        ends = re.findall(line_end, found[0])
        if len(ends) + 1 != len(new):
            return (TextFile(found[0]).newline if ends else usual).join(new)
        return "".join(line + end for line, end in zip_longest(new, ends, fillvalue=""))

    pattern = re.compile(line_end.join(map(re.escape, old)))
    after, count = pattern.subn(replacement, before.text)
    if count == 1 and not arguments.replace_all and _overlaps_itself(pattern, before.text):
        raise ToolError("old_string fits in places that overlap. Include more of its surroundings.")
    if count == 0 and MASK in arguments.old_string:
        raise ToolError(f"old_string is not in the file. {MASK} stands for hidden text: edit around it.")
    if count == 0 and (mark := CLIPPED.search(arguments.old_string)):
        raise ToolError(f"old_string is not in the file.{mark[0]} stands for hidden text: edit around it.")
    if count == 0:
        raise ToolError("old_string is not in the file. Read it again, and copy the text exactly.")
    if count > 1 and not arguments.replace_all:
        raise ToolError(
            f"old_string occurs {count} times. Include more of its surroundings, or set replace_all."
        )
    return after, count


def _overlaps_itself(pattern: re.Pattern[str], text: str) -> bool:
    """As two equal lines do within three. A match that only drops its leading CR is the same one."""
    first = pattern.search(text)
    assert first
    return bool(pattern.search(text, first.start() + 1 + first[0].startswith("\r\n")))


def _refuse_unseen_change(path: str, before: TextFile, context: ToolContext) -> None:
    tools = context.gate.agent.tools
    can_read = (tools is None or READ.name in tools) and not context.gate.forbids(READ.name)
    if can_read and has_changed(seen(path, before, context), context):
        raise ToolError(
            "Nothing was written: the file has changed since you last read or wrote it, and that change "
            "would be lost. Read it again with Read, without offset or limit, or use Edit."
        )


def _refuse_clipped_lines(before: str, after: str) -> None:
    if mark := next((mark for mark in CLIPPED.findall(after) if mark not in before), None):
        raise ToolError(
            f"Nothing was written:{mark} stands for the rest of a long line, which would be lost. "
            "Use Edit on the part that you want to change."
        )


def _refuse_new_masks(before: str, after: str) -> None:
    if after.count(MASK) > before.count(MASK):
        raise ToolError(
            f"Nothing was written: {MASK} stands for a secret that you cannot see, and writing it would "
            "destroy the real value. Use Edit on the text around it."
        )


def _refuse_mixing(before: TextFile, text: str) -> None:
    if not (before.is_utf8 or text.isascii()):
        raise ToolError(
            "Nothing was written: the file is not UTF-8, so only ASCII can be put into it safely. "
            "Do without other characters, or convert the file with iconv first."
        )


async def _report(done: str, path: str, file: TextFile, context: ToolContext) -> ToolResult:
    if context.settings.formatter or context.settings.lsp:
        from cortexfs.tools.standard.after_edit import remarks

        done = "\n".join([done, *await remarks("formatter", path, context)])
        file = _present(path)  # Before the wait for a language server, in which others may change it.
        done = "\n".join([done, *await remarks("lsp", path, context)])
    return ToolResult(done, events=(seen(path, file, context),))


READ = Tool(
    "Read",
    "Read a text file, with line numbers, or look at an image.",
    Read,
    read,
    lambda arguments: [Access("read", arguments.file_path)],
    read_only=True,
    limit=LONGEST_READ + 2 * LONGEST_LINE,
)
WRITE = Tool(
    "Write",
    "Create a file, with its folders, or replace all of it. To change a part, use Edit.",
    Write,
    write,
    lambda arguments: [Access("write", arguments.file_path)],
    exact=True,
)
EDIT = Tool(
    "Edit",
    "Replace exact text in a file. old_string must occur once, unless replace_all is set. "
    "Leave out line numbers.",
    Edit,
    edit,
    lambda arguments: [Access("write", arguments.file_path), Access("read", arguments.file_path)],
    exact=True,
)
