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


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
async def test_a_file_reads_the_same_however_it_was_saved_and_stays_that_way(bench, encoding, newline):
    def saved(text):
        return text.replace("\n", newline).encode(encoding)

    file = bench.workspace / "a"
    file.write_bytes(saved("café\nnaïve\n"))
    assert (await bench.ok("Read", file_path="a")).startswith("1\tcafé\n2\tnaïve")
    assert await bench.ok("Grep", pattern="^café$") == "a:1:café"
    await bench.ok("Edit", file_path="a", old_string="é\nn", new_string="è\nà\nn")
    assert file.read_bytes() == saved("cafè\nà\nnaïve\n")
    await bench.ok("Write", file_path="a", content="thé\n")
    assert file.read_bytes() == saved("thé\n")


@pytest.mark.parametrize(
    "start",
    ["日本語".encode("shift_jis"), "Привет".encode("cp1251"), "ééé".encode() + b"\xff", b"\x81\r\n\r\n\r\n"],
)
async def test_an_edit_leaves_all_other_bytes_alone(bench, start):
    (bench.workspace / "a").write_bytes(start + b" one\ntwo\n")
    await bench.ok("Read", file_path="a")
    await bench.ok("Edit", file_path="a", old_string="one\ntwo", new_string="1\n2")
    assert (bench.workspace / "a").read_bytes() == start + b" 1\n2\n"


async def test_encodings_are_never_mixed_in_one_file(bench):
    (bench.workspace / "a").write_bytes(b"caf\xe9\n")
    assert "not UTF-8" in await bench.ok("Read", file_path="a")
    assert "iconv" in await bench.fails("Edit", file_path="a", old_string="caf", new_string="→")
    assert "iconv" in await bench.fails("Write", file_path="a", content="caf\ufffd au lait")
    assert (bench.workspace / "a").read_bytes() == b"caf\xe9\n"


async def test_utf_16_is_refused_by_name_rather_than_shown_unmasked(bench):
    (bench.workspace / "a").write_text(bench.secret, "utf-16")
    assert "not UTF-8" in await bench.fails("Read", file_path="a")


@pytest.mark.parametrize(
    ("name", "typed"), [("re\u0301sume\u0301/a", "résumé/a"), ("At 9.41\u202fAM", "At 9.41 AM")]
)
async def test_a_name_is_found_as_it_looks_and_judged_as_it_is(bench, name, typed):
    (bench.workspace / name).parent.mkdir(exist_ok=True)
    (bench.workspace / name).write_text("one")
    await bench.ok("Edit", file_path=typed, old_string="one", new_string="two")
    assert (bench.workspace / name).read_text() == "two"
    bench.configure(permissions=[{"tool": "Read", "pattern": name, "action": "deny"}])
    assert "Permission denied" in await bench.fails("Read", file_path=typed)


@pytest.mark.parametrize("name", ["app/[slug]/page.tsx", "[id].tsx", "#draft#"])
async def test_glob_finds_a_name_that_looks_like_a_pattern(bench, name):
    await bench.ok("Write", file_path=name, content="")
    assert await bench.ok("Glob", pattern=name) == name


async def test_grep_shows_the_match_in_a_long_line_and_names_what_it_skipped(bench):
    (bench.workspace / "min.js").write_text(f"a\n{'x' * 5000}needle{'y' * 5000}")
    (bench.workspace / "huge.log").touch()
    os.truncate(bench.workspace / "huge.log", 33 << 20)
    hit, note = (await bench.ok("Grep", pattern="needle")).split("\n")
    assert ("xneedley" in hit, len(hit) < 600) == (True, True)
    assert note == "[Not searched, being over 32 MiB: huge.log]"
    assert "min.js:2:" in await bench.ok("Grep", pattern=r"\Ax")


async def test_null_stands_for_an_argument_that_is_left_out(bench):
    await bench.ok("Write", file_path="a", content="one")
    assert await bench.ok("Read", file_path="a", offset=None, limit=None) == "1\tone"
    assert "content" in await bench.fails("Write", file_path="a", content=None)
    assert "names a folder" in await bench.fails("Write", file_path="new/", content="")


async def test_a_written_file_and_the_way_to_it_are_synced_before_the_result(bench, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda fd: synced.add(os.fstat(fd).st_ino))
    await bench.ok("Write", file_path="new/deep/a", content="one")
    assert {(bench.workspace / name).stat().st_ino for name in (".", "new", "new/deep")} <= synced


@pytest.mark.parametrize(
    "glob", ["*.md", "*.py,*.md", "*.py *.md", "docs/*.md", "{workspace}/docs/*.md", "**/*.{{md,py}}"]
)
async def test_greps_filter_is_understood_as_models_write_it(bench, glob):
    for name in ("docs/a.md", "docs/b.txt"):
        await bench.ok("Write", file_path=name, content="needle")
    found = await bench.ok("Grep", pattern="needle", path="docs", glob=glob.format(workspace=bench.workspace))
    assert found == "docs/a.md:1:needle"


async def test_one_malformed_line_does_not_void_an_ignore_file(bench):
    (bench.workspace / ".gitignore").write_text("build\\\n!\n*.log\n")
    (bench.workspace / "a.log").touch()
    assert await bench.ok("Glob", pattern="*") == ".gitignore"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Write", {"file_path": "a", "content": "two", "append": True}),
        ("Edit", {"file_path": "a", "old_string": "one", "new_string": "two", "dry_run": True}),
        ("Bash", {"command": "rm a", "workdir": "build"}),
    ],
)
async def test_nothing_is_changed_by_a_call_that_meant_something_else(bench, tool, arguments):
    await bench.ok("Write", file_path="a", content="one", description="Start a file", append=False)
    assert f"{tool} has no {[*arguments][-1]}." in await bench.fails(tool, **arguments)
    assert (bench.workspace / "a").read_text() == "one"


async def test_a_search_says_which_arguments_it_ignored(bench):
    await bench.ok("Write", file_path="a", content="one")
    assert "Grep has no case_insensitive." in await bench.ok("Grep", pattern="ONE", case_insensitive=True)
    assert await bench.ok("Grep", pattern="one", **{"-n": True}) == "a:1:one"


async def test_a_variable_in_a_path_makes_no_folder_of_that_name(bench):
    assert "Only Bash expands $TMPDIR" in await bench.fails("Write", file_path="$TMPDIR/a", content="")
    assert os.listdir(bench.workspace) == []
    await bench.ok("Write", file_path="$slug/route.tsx", content="")


async def test_a_long_line_is_not_written_back_without_its_end(bench):
    file = bench.workspace / "a"
    file.write_text(text := f"{'x' * 3000}\n")
    line = (await bench.ok("Read", file_path="a")).removeprefix("1\t")
    assert "would be lost" in await bench.fails("Write", file_path="a", content=f"# New\n{line}\n")
    assert "edit around it" in await bench.fails("Edit", file_path="a", old_string=line, new_string="")
    assert file.read_text() == text


async def test_an_edit_is_not_placed_by_guess_among_equal_lines(bench):
    file = bench.workspace / "a"
    file.write_bytes(b"x\r\nx\r\nx\r\ny\r\n")
    assert "overlap" in await bench.fails("Edit", file_path="a", old_string="x\nx", new_string="x\nz")
    await bench.ok("Edit", file_path="a", old_string="\ny", new_string="\nz")
    assert file.read_bytes() == b"x\r\nx\r\nx\r\nz\r\n"


async def test_lines_that_an_edit_only_quotes_keep_their_own_ends(bench):
    file = bench.workspace / "a"
    file.write_bytes(b"a\r\nb\nc\r\nd\r\n")
    await bench.ok("Edit", file_path="a", old_string="a\nb\nc\nd", new_string="a\nb\nc\nD")
    assert file.read_bytes() == b"a\r\nb\nc\r\nD\r\n"


async def test_a_timeout_that_was_meant_as_seconds_names_its_unit(bench):
    assert "in milliseconds" in await bench.fails("Bash", command="sleep 60", timeout=30)


async def test_searches_obey_the_repository_around_the_workspace(bench, git):
    for name in ("web/a.js", "web/node_modules/b.js", "web/notes", "build/c.js"):
        await bench.ok("Write", file_path=name, content="needle")
    (bench.workspace / ".gitignore").write_text("node_modules/\nbuild/\n")
    (bench.workspace / ".git/info/exclude").write_text("notes\n")
    assert await bench.ok("Grep", pattern="needle") == "web/a.js:1:needle"
    for folder, found in (("web", "a.js"), ("build", "c.js")):
        bench.new_turn(site=Site(bench.home, bench.workspace / folder))
        assert await bench.ok("Glob", pattern="*") == found


async def test_what_was_not_searched_is_not_said_to_be_absent(bench):
    (bench.workspace / "a.bin").write_bytes(b"needle\0")
    assert "not a text file" in await bench.fails("Grep", pattern="needle", path="a.bin")
    assert await bench.ok("Glob", pattern=".env") == "Nothing matches."
    (bench.workspace / ".gitignore").write_text(".env\n")
    (bench.workspace / ".env").touch()
    assert "What Git ignores was skipped" in await bench.ok("Glob", pattern=".env")
    assert await bench.ok("Glob", pattern="*", path=".env") == ".env"


async def test_a_command_runs_with_habitual_arguments_that_cannot_change_it(bench):
    for extra in ({"workdir": str(bench.workspace)}, {"cwd": "."}, {"timeout_ms": 10_000}):
        result = await bench.ok("Bash", command="pwd", **extra)
        assert result.startswith(str(bench.workspace))
        assert f"[Ignored: Bash has no {next(iter(extra))}." in result
    await bench.fails("Bash", command="pwd", timeout_ms=10_000, workdir="..")
