import os

import pytest

from cortexfs.tools.base import Site

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


async def test_write_read_and_edit(bench):
    await bench.ok("Write", file_path="src/a.py", content="one\ntwo\ntwo\n")
    (bench.workspace / "src/a.py").chmod(0o755)
    assert "2 times" in await bench.fails("Edit", file_path="src/a.py", old_string="two", new_string="2")
    assert "not in the file" in await bench.fails(
        "Edit", file_path="src/a.py", old_string="six", new_string="6"
    )
    await bench.ok("Edit", file_path="src/a.py", old_string="two", new_string=r"\1", replace_all=True)
    assert await bench.ok("Read", file_path="src/a.py") == "1\tone\n2\t\\1\n3\t\\1"
    assert (
        await bench.ok("Read", file_path="src/a.py", offset="2", limit=1)
        == "2\t\\1\n[The file has 3 lines. Go on with offset 3.]"
    )
    assert os.access(bench.workspace / "src/a.py", os.X_OK)


async def test_a_windows_file_reads_like_a_clean_one_and_keeps_its_form(bench):
    file = bench.workspace / "a"
    file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n\xe9\r\n")
    assert (await bench.ok("Read", file_path="a")).startswith("1\tone\n2\ttwo\n")
    assert await bench.ok("Grep", pattern="^one$") == "a:1:one"
    await bench.ok("Edit", file_path="a", old_string="one\ntwo", new_string="1\n2")
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\n\xe9\r\n"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "No such file"),
        (".", "folder"),
        ("pipe", "not a regular file"),
        ("binary", "not a text file"),
        ("fake.png", "not a PNG"),
        ("a\0b", "NUL"),
        ("loop", "links"),
    ],
)
async def test_what_cannot_be_read_says_why(bench, path, cause):
    os.mkfifo(bench.workspace / "pipe")
    (bench.workspace / "binary").write_bytes(b"a\0b")
    (bench.workspace / "fake.png").write_text("text")
    (bench.workspace / "loop").symlink_to("loop")
    assert cause in await bench.fails("Read", file_path=path)


async def test_an_image_is_shown_and_kept(bench):
    (bench.workspace / "shot.png").write_bytes(PNG)
    await bench.ok("Read", file_path="shot.png")
    (image,) = bench.log.history()[-1].attachments
    assert (image.media_type, bench.log.content(image)) == ("image/png", PNG)


async def test_a_secret_is_masked_and_its_mask_is_never_written(bench):
    file = bench.workspace / ".env"
    file.write_text(f"KEY={bench.secret}\nMODE=a\n{'x' * 1985}{bench.secret}\n")
    text = await bench.ok("Read", file_path=".env")
    assert "KEY=[masked secret]" in text
    assert bench.secret[:10] not in text + await bench.ok("Grep", pattern="KEY|sk-")
    await bench.fails("Write", file_path=".env", content="KEY=[masked secret]\nMODE=b\n")
    await bench.fails("Edit", file_path=".env", old_string="MODE=a", new_string="COPY=[masked secret]")
    await bench.fails("Bash", command="echo 'KEY=[masked secret]' > .env")
    await bench.ok("Edit", file_path=".env", old_string="MODE=a", new_string="MODE=b")
    assert file.read_text().startswith(f"KEY={bench.secret}\nMODE=b\n")


async def test_searches_skip_what_git_ignores(bench):
    for name in ("a.py", "src/b.ts", "src/c.tsx", "src/d.log", "build/e.py", ".git/f.py"):
        (bench.workspace / name).parent.mkdir(exist_ok=True)
        (bench.workspace / name).write_text("before\nNeedle\nafter\n")
    (bench.workspace / ".gitignore").write_text("build/\n*.log\n")
    assert await bench.ok("Glob", pattern="**/*.py") == "a.py"
    assert await bench.ok("Glob", pattern="src/*.{ts,tsx}") == "src/b.ts\nsrc/c.tsx"
    assert await bench.ok("Glob", pattern=f"{bench.workspace}/build/*") == "build/e.py"
    assert (
        await bench.ok("Grep", pattern="Needle", path="src", output_mode="count") == "src/b.ts:1\nsrc/c.tsx:1"
    )
    assert (
        await bench.ok("Grep", pattern="needle", glob="*.py", **{"-i": True, "-A": 1})
        == "a.py:2:Needle\na.py-3-after"
    )
    assert "Only the first 1" in await bench.ok("Grep", pattern="e", head_limit=1)
    assert "not a valid" in await bench.fails("Grep", pattern="(")
    assert "does not exist" in await bench.fails("Grep", pattern="a", path="nowhere")


async def test_a_session_without_a_workspace_gets_a_clear_error(bench):
    bench.new_turn(site=Site(bench.home, None))
    assert "no workspace" in await bench.fails("Read", file_path="a")
    assert "no workspace" in await bench.fails("Bash", command="true")
