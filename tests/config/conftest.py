import json

import pytest

from cortexfs.config.defaults import copy_defaults
from cortexfs.config.library import Config
from cortexfs.config.problems import InvalidError


class Files:
    """A Home with the shipped defaults, written to directly."""

    def __init__(self, home):
        self.home = home

    def write(self, path, content):
        file = self.home.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    def agent(self, name, **fields):
        return self.write(f"config/thread-templates/agents/{name}.json", {"name": name, **fields})

    def template(self, name, **fields):
        return self.write(f"config/thread-templates/templates/{name}.json", fields)

    def shell(self, name, **fields):
        return self.write(f"config/thread-templates/shells/{name}.json", fields)

    @property
    def library(self):
        return Config(self.home).current

    def problems(self, kind, name):
        return [str(problem) for problem in self.library.load(kind, name).problems]

    def refusal(self, use):
        with pytest.raises(InvalidError) as caught:
            use(self.library)
        return str(caught.value)


@pytest.fixture
def files(home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        copy_defaults(home)
    return Files(home)
