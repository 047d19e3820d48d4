"""Real files, saved the way editors save them, under the real watcher."""

import asyncio
import json
import shutil
import subprocess

import pytest

from cortexfs.config.first_use import prepare_home
from cortexfs.config.library import Config
from cortexfs.config.source import PROFILES, SETTINGS, path_of
from cortexfs.errors import NotFoundError
from cortexfs.home.history import History
from tests.support.cli import wait_until

MAIN = path_of("agent", "main")


class Watched:
    def __init__(self, home):
        self.config = Config(home)
        self.config.current.load_all()
        self.notices = asyncio.Queue()
        self.task = asyncio.create_task(self.config.watch(self.notices.put, resident=True))

    @property
    def library(self):
        return self.config.current

    async def notice(self):
        waiter = asyncio.create_task(self.notices.get())
        await asyncio.wait([waiter, self.task], timeout=60, return_when=asyncio.FIRST_COMPLETED)
        return (self.task if self.task.done() else waiter).result()

    def git(self, *args):
        return subprocess.check_output(["git", *args], cwd=self.config.home.root, text=True)


@pytest.fixture
async def watched(files):
    files.write(PROFILES, {"defaultProfile": "a", "profiles": {"a": {}, "b": {}, "c": {}}})
    prepare_home(files.home)
    watched = Watched(files.home)
    files.write(SETTINGS, {})
    assert (await watched.notice()).loaded == (SETTINGS,)
    yield watched
    watched.task.cancel()
    await asyncio.wait([watched.task])


def save_by_rename(files, path, text):
    target = files.home.root / path
    draft = target.with_name(f".{target.name}.new")
    draft.write_text(text)
    draft.rename(target)


async def test_three_saves_by_rename_of_which_one_is_broken(files, watched):
    untouched = watched.library.template("coder-review")
    save_by_rename(files, MAIN, json.dumps({"name": "main", "description": "one"}))
    assert (await watched.notice()).text == f"Reloaded {MAIN}."
    good = watched.library.template("default")
    assert good.agents["main"].description == "one"

    save_by_rename(files, MAIN, '{"name": "main",\n "description": two}')
    notice = await watched.notice()
    assert (notice.loaded, notice.refused) == ((), (MAIN,))
    assert f"{MAIN}:2: invalid JSON" in notice.text
    assert watched.library.template("default") is good
    assert "one" in watched.git("show", f"HEAD:{MAIN}")

    save_by_rename(files, MAIN, json.dumps({"name": "main", "description": "three"}))
    await watched.notice()
    assert watched.library.template("default").agents["main"].description == "three"
    assert watched.library.template("coder-review") is untouched
    assert watched.git("log", "--format=%s", "--", MAIN).count(f"Edit {MAIN}") == 2

    watched.git(
        "-c", "user.name=test", "-c", "user.email=test@example.invalid", "revert", "--no-edit", "HEAD"
    )
    await watched.notice()
    assert watched.library.agent("main").description == "one"


async def test_a_file_that_waited_for_another_is_committed_with_it(files, watched):
    files.agent("main", directive="file:team/deep/role.md")
    assert (await watched.notice()).refused == (MAIN,)
    role = "prompts/directives/team/deep/role.md"
    files.write(role, b"\xef\xbb\xbfFirst\r\nline\r\n")
    assert (await watched.notice()).loaded == (MAIN, role)
    assert watched.library.agent("main").directive == "First\nline"
    files.write(role, "Second")
    await watched.notice()
    assert watched.library.agent("main").directive == "Second"
    assert watched.git("status", "--porcelain") == ""


async def test_an_edit_that_breaks_a_prompt_is_refused(files, watched):
    review, base = "prompts/promptTemplates/review.md", "prompts/promptTemplates/base.md"
    files.write(base, "Review.")
    files.write(review, "---\nextends: base.md\n---\n")
    await watched.notice()
    head = watched.git("rev-parse", "HEAD")

    files.write(base, "Review.\n{{#if modifiedFiles}}")
    notice = await watched.notice()
    assert (notice.loaded, notice.refused) == ((), (base,))
    assert f"{base}:2: " in notice.text
    files.agent("main", promptTemplate="file:review.md")
    assert (await watched.notice()).refused == (MAIN,)
    (files.home.root / base).unlink()
    assert (await watched.notice()).refused == (base,)
    assert watched.git("rev-parse", "HEAD") == head


async def test_swap_and_backup_files_are_not_edits(files, watched):
    for name in (".main.json.swp", "main.json~", "#main.json#", "._main.json", "main.json.bak"):
        files.write(f"config/thread-templates/agents/{name}", b"\xff junk")
    (files.home.definitions / "agents" / ".#main.json").symlink_to("nobody@nowhere.1")
    files.agent("new")
    notice = await watched.notice()
    assert (notice.loaded, notice.problems) == ((path_of("agent", "new"),), ())


async def test_files_behind_links_are_watched(files, watched, tmp_path):
    real = tmp_path / "main.json"
    real.write_text('{"name": "main", "description": "linked"}')
    (files.home.root / MAIN).unlink()
    (files.home.root / MAIN).symlink_to(real)
    await watched.notice()
    real.write_text('{"name": "main", "description": "edited"}')
    await watched.notice()
    assert watched.library.agent("main").description == "edited"

    shutil.move(files.home.prompts, tmp_path / "prompts")
    files.home.prompts.symlink_to(tmp_path / "prompts")
    (tmp_path / "prompts" / "directives" / "coder.md").write_text("From the dotfiles.")
    await watched.notice()
    assert watched.library.agent("coder").directive == "From the dotfiles."


async def test_an_edit_that_breaks_a_dependent_keeps_it_working(files, watched):
    good = watched.library.template("coder-review")
    files.agent("coder", stages={"implement": {"promptTemplate": "Go."}})
    notice = await watched.notice()
    assert notice.refused == (path_of("agent", "coder"),)
    assert 'has no stage "retry"' in notice.text
    (files.home.root / path_of("agent", "reviewer")).unlink()
    assert (await watched.notice()).refused == (path_of("agent", "reviewer"),)
    assert watched.library.template("coder-review") is good


async def test_settings_and_profiles_keep_their_last_good_version(files, watched):
    files.write(SETTINGS, {"waitingSweepMs": 5})
    files.agent("main", profile="b")
    await watched.notice()
    files.write(SETTINGS, {"waitingSweepMs": "soon"})
    files.write(PROFILES, {"defaultProfile": "a", "profiles": {"a": {}}})
    assert (await watched.notice()).refused == (PROFILES, SETTINGS)
    assert watched.library.settings.waiting_sweep_ms == 5
    assert watched.library.profile(watched.library.agent("main").profile).name == "b"
    with pytest.raises(NotFoundError):
        watched.library.profile("c")
    (files.home.root / PROFILES).unlink()
    assert (await watched.notice()).refused == (PROFILES,)
    assert watched.library.profile().name == "a"


async def test_a_credential_is_loaded_but_never_committed(files, watched):
    files.write(PROFILES, {"profiles": {"a": {"extraEnv": {"GATEWAY_TOKEN": "not-a-real-token-123"}}}})
    assert "move it to the .local.json file" in (await watched.notice()).text
    assert watched.library.secret_values == {"not-a-real-token-123"}
    assert "not-a-real-token" not in watched.git("log", "-p")


async def test_a_deleted_file_is_announced_and_committed_as_such(files, watched):
    path = path_of("template", "coder-review")
    (files.home.root / path).unlink()

    assert (await watched.notice()).text == f"Removed {path}."
    assert watched.git("log", "-1", "--format=%s") == f"Delete {path}\n"


async def test_good_edits_made_while_nothing_ran_are_committed_when_a_server_starts(files):
    prepare_home(files.home)
    broken = path_of("agent", "coder")
    files.write(MAIN, {"name": "main", "description": "edited overnight"})
    files.write(broken, "{broken")
    watched = Watched(files.home)

    await asyncio.to_thread(wait_until, lambda: "overnight" in watched.git("show", f"HEAD:{MAIN}"))
    watched.task.cancel()
    await asyncio.wait([watched.task])

    assert "{broken" not in watched.git("show", f"HEAD:{broken}")
    assert watched.notices.empty()


async def test_a_decimal_point_in_a_count_is_named_in_plain_words(files, watched):
    files.write(SETTINGS, {"cortex": {"maxConcurrentTasks": 3.0}})

    assert "must be a whole number" in (await watched.notice()).text


async def test_a_credential_saved_during_a_commit_stays_out_of_it(files, watched, monkeypatch):
    commit = History.commit
    secret = {"defaultProfile": "a", "profiles": {"a": {"extraEnv": {"API_TOKEN": "saved-just-too-late"}}}}

    async def after_another_save(history, paths, message):
        monkeypatch.setattr(History, "commit", commit)
        files.write(PROFILES, secret)
        return await commit(history, paths, message)

    monkeypatch.setattr(History, "commit", after_another_save)
    files.write(PROFILES, {"defaultProfile": "a", "profiles": {"a": {}}})
    await watched.notice()

    assert "saved-just-too-late" not in watched.git("log", "-p")
