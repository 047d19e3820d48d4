"""Fixtures that drive the installed `cortexfs` command as a user does, on the scratch Home."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import pytest

from cortexfs.config.defaults import copy_defaults
from cortexfs.home.create import ensure_home
from cortexfs.home.paths import Home

COMMAND = str(Path(sys.executable).with_name("cortexfs"))


def wait_until(probe, seconds=60):
    """Poll until `probe` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {probe}"
        time.sleep(0.03)
    return found


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    token: str

    def request(self, method, path, body=None, headers=None):
        """The status and the decoded body of one request, sent with the token."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        sent = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        try:
            response = urllib.request.urlopen(
                urllib.request.Request(self.url + path, data, sent, method=method)
            )
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            text = response.read().decode()
            return response.status, json.loads(text) if "json" in response.headers["content-type"] else text

    def get(self, path):
        status, body = self.request("GET", path)
        assert status == 200, body
        return body

    def post(self, path, body=None):
        status, body = self.request("POST", path, body or {})
        assert status == 200, body
        return body


def _without_profiles(home):
    """They depend on the environment of the test that comes first."""
    copy_defaults(home)
    (home.config / "profiles.json").unlink(missing_ok=True)


class Cortexfs:
    def __init__(self, home, workspace, command=COMMAND, stock=None):
        self.home = home
        self.workspace = workspace
        self.command = command
        self._stock = stock
        self._started = []

    def start(self, *args, cwd=None, env=None, **options):
        """Start the command without waiting for it. It is killed when the test ends."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [self.command, *map(str, args)],
            cwd=cwd or self.workspace,
            env={**os.environ, **(env or {})},
            text=True,
            **(pipes | options),
        )
        self._started.append(process)
        return process

    def __call__(self, *args, code=0, stdin=None, **options):
        """Run the command to its end, and check its exit code unless `code` is None."""
        process = self.start(*args, stdin=subprocess.PIPE, **options)
        stdout, stderr = process.communicate(stdin, timeout=180)
        assert "Traceback" not in stderr, stderr
        assert code in (None, process.returncode), f"exit {process.returncode}\n{stdout[-3000:]}\n{stderr}"
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def json(self, *args, **options):
        return json.loads(self(*args, "--format", "json", **options).stdout)

    def events(self, *args, **options):
        """The JSON events of a run. The last is its result."""
        return json_lines(self(*args, "--format", "json", **options).stdout)

    def write(self, path, content):
        """Write text, or a value as JSON, to a path in the Home, which is created first if need be."""
        if self._stock and not self.home.root.exists():
            ensure_home(self._stock, _without_profiles, lambda data: None)
            shutil.copytree(self._stock.root, self.home.root)
        elif not self.home.marker.exists():
            self("init")
        file = self.home.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return file

    def use_profile(self, profile, **others):
        """Make this profile, named `test`, the default."""
        self.write(
            "config/profiles.json", {"defaultProfile": "test", "profiles": {"test": profile, **others}}
        )

    def define(self, kind, name, definition):
        """Write one of `agents`, `templates` or `shells`."""
        named = {"name": name} if kind == "agents" else {}
        return self.write(f"config/thread-templates/{kind}/{name}.json", named | definition)

    def serve(self, *args, **options):
        """Start a server on a free port, and wait until it is ready."""
        log = self.workspace.parent / f"server-{len(self._started)}.log"
        with log.open("w") as stderr:
            process = self.start("serve", "--port", "0", "--format", "json", *args, stderr=stderr, **options)
        line = process.stdout.readline()
        assert line, log.read_text()
        owner = json.loads((self.home.run / "owner.json").read_text())
        return Server(process, owner["url"], owner["token"])

    def close(self):
        for process in self._started:
            with process:
                process.kill()


@pytest.fixture
def cortexfs(home, workspace, tmp_path_factory):
    """Call it to run the command in the workspace: `cortexfs("send", "hello", code=0)`."""
    # Copying a new Home takes a twentieth of the time that creating one does.
    driver = Cortexfs(home, workspace, stock=Home(tmp_path_factory.getbasetemp() / "stock-home"))
    yield driver
    driver.close()
