"""A driver for one of several Homes. Commands that only handle files run in the test's own process."""

import contextlib
import subprocess

from click.testing import CliRunner

from cortexfs.cli.main import main
from tests.support.cli import Cortexfs

WITHOUT_AGENTS = {
    *("init", "data", "stats", "session list", "session show", "session search", "session delete"),
    *("thread list", "thread status", "thread diff", "task add", "task list", "task show", "plugin"),
}


class Machine(Cortexfs):
    def start(self, *args, env=None, **options):
        return super().start(*args, env={"CORTEX_HOME": str(self.home.root), **(env or {})}, **options)

    def __call__(self, *args, code=0, **options):
        words = [str(each) for each in args]
        if options or not WITHOUT_AGENTS & {words[0], " ".join(words[:2])}:
            return super().__call__(*args, code=code, **options)
        with contextlib.chdir(self.workspace):
            environment = {"CORTEX_HOME": str(self.home.root)}
            result = CliRunner().invoke(main, words, env=environment, catch_exceptions=False)
        assert code in (None, result.exit_code), f"exit {result.exit_code}\n{result.output}"
        return subprocess.CompletedProcess(args, result.exit_code, result.stdout, result.stderr)

    def merge(self, other, *options):
        """The actions of a merge, by path."""
        source = other.home.root if isinstance(other, Machine) else other
        return {
            each["path"]: each["action"] for each in self.json("data", "merge", source, *options)["changes"]
        }

    def read(self, path):
        return (self.home.root / path).read_text()

    def files(self):
        paths = (path for path in self.home.root.rglob("*") if path.is_file())
        named = ((str(path.relative_to(self.home.root)), path) for path in paths)
        return {name: path.read_bytes() for name, path in named if not name.startswith("run/")}
