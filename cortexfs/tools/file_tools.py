"""Read, Write and Edit."""

import os
import re
from typing import Annotated

from msgspec import Meta

from cortexfs.record.secrets import MASK
from cortexfs.tools.base import Access, Arguments, Picture, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.safe_files import read_file, write_file

PICTURE_START = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.DOTALL
)
LARGEST_PICTURE = 3_750_000
"""In Base64 this is 5 MB, the most that providers accept."""
LONGEST_LINE = 2000
LONGEST_READ = 80_000

FilePath = Annotated[str, Meta(min_length=1, description="Absolute, or relative to the workspace.")]


class Read(Arguments, frozen=True):
    file_path: FilePath
    offset: Annotated[int, Meta(ge=0, description="The first line, counted from 1.")] = 1
    limit: Annotated[int, Meta(ge=1, description="How many lines.")] = 2000


class Write(Arguments, frozen=True):
    file_path: FilePath
    content: str


class Edit(Arguments, frozen=True):
    file_path: FilePath
    old_string: Annotated[str, Meta(min_length=1)]
    new_string: str
    replace_all: bool = False


def text_lines(data: bytes, context: ToolContext) -> list[str]:
    """Secrets are masked before lines are cut, since half a secret would no longer be recognised."""
    text = context.log.tree.secrets.mask(data.decode("utf-8-sig", errors="replace"))
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8192]


def clip(line: str, limit: int = LONGEST_LINE) -> str:
    return line if len(line) <= limit else f"{line[:limit]} [… {len(line) - limit:,} more characters]"


async def read(arguments: Read, context: ToolContext) -> ToolResult | str:
    path = context.accesses[0].target
    data = read_file(path)
    if path.lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp")):
        return ToolResult(f"The image {os.path.basename(path)}.", pictures=(as_picture(path, data),))
    if is_binary(data):
        raise ToolError(f"{path} is not a text file ({len(data):,} bytes).")
    return _numbered(text_lines(data, context), max(arguments.offset, 1), arguments.limit)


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


async def write(arguments: Write, context: ToolContext) -> str:
    path = context.accesses[0].target
    if MASK in arguments.content:
        _refuse_new_masks(read_file(path) if os.path.isfile(path) else b"", arguments.content.encode())
    write_file(path, arguments.content.encode())
    return await _report(f"Wrote {arguments.file_path}.", path, context)


async def edit(arguments: Edit, context: ToolContext) -> str:
    path = context.accesses[0].target
    before = read_file(path)
    after, count = edited(before, arguments)
    _refuse_new_masks(before, after)
    write_file(path, after)
    return await _report(
        f"Edited {arguments.file_path}{f' in {count} places' if count > 1 else ''}.", path, context
    )


def edited(before: bytes, arguments: Edit) -> tuple[bytes, int]:
    """Work on bytes, so that all else stays as it is. Line ends match either way, and follow the file's."""
    if arguments.old_string == arguments.new_string:
        raise ToolError("old_string and new_string are the same.")
    old, new = (re.split(rb"\r?\n", text.encode()) for text in (arguments.old_string, arguments.new_string))
    replacement = (b"\r\n" if 2 * before.count(b"\r\n") > before.count(b"\n") else b"\n").join(new)
    after, count = re.subn(rb"\r?\n".join(map(re.escape, old)), lambda _: replacement, before)
    if count == 0:
        hint = (
            f"{MASK} stands for text that you cannot see: edit around it"
            if MASK in arguments.old_string
            else ""
        )
        raise ToolError(
            f"old_string is not in the file. {hint or 'Read it again, and copy the text exactly'}."
        )
    if count > 1 and not arguments.replace_all:
        raise ToolError(
            f"old_string occurs {count} times. Include more of its surroundings, or set replace_all."
        )
    return after, count


def _refuse_new_masks(before: bytes, after: bytes) -> None:
    if after.count(MASK.encode()) > before.count(MASK.encode()):
        raise ToolError(
            f"Nothing was written: {MASK} stands for a secret that you cannot see, and writing it would "
            "destroy the real value. Use Edit on the text around it."
        )


async def _report(done: str, path: str, context: ToolContext) -> str:
    if not (context.settings.formatter or context.settings.lsp):
        return done
    from cortexfs.tools.after_edit import remarks

    return "\n".join([done, *await remarks(path, context)])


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
)
EDIT = Tool(
    "Edit",
    "Replace exact text in a file. old_string must occur once, unless replace_all is set. "
    "Leave out line numbers.",
    Edit,
    edit,
    lambda arguments: [Access("write", arguments.file_path), Access("read", arguments.file_path)],
)
