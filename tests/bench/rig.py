"""What every benchmark needs: the installed command, and the model that it calls."""

import json
import subprocess
import tomllib
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.environments import CHECKOUT, environment, pip_install


def install_cortexfs(folder):
    """Install the checkout as a user would get it: from a wheel, with no development tools beside it."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    programs = environment(folder, *project["dependencies"])
    pip_install(programs.parent, "--force-reinstall", "--no-deps", CHECKOUT)
    return programs


@contextmanager
def model_server(python, stderr=None):
    command = [python, Path(__file__).with_name("server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def calls_since_last_time(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/calls") as response:
        return json.load(response)
