"""The demo's scratch Home and project. Nothing of the user's is changed."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cortexfs.config.first_use import prepare_home
from cortexfs.config.source import PROFILES, save
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home

TEMPLATE = "coder-review"
_SCRIPT = "config/demo-replies.json"
_SCRIPTED = {
    "defaultProfile": "scripted",
    "profiles": {"scripted": {"backend": "api", "api": "scripted", "script": _SCRIPT}},
}


@dataclass(frozen=True)
class Demo:
    home: Home
    project: Path
    message: str


def set_up(folder: Path, profiles_from: Home | None, pace: float) -> Demo:
    """The model is scripted, at `pace` seconds a reply, unless a Home's profiles are given."""
    demo = tomllib.loads(Path(__file__).with_name("demo.toml").read_text("utf-8"))
    home, project = Home(folder / "home"), folder / "project"
    project.mkdir()
    for name, text in demo["files"].items():
        (project / name).write_text(text)

    # Without a sandbox every command asks, so the one that the script runs has a rule.
    files: dict[str, Any] = {
        "config/settings.json": {
            "permissions": [{"tool": "Bash", "pattern": demo["test"], "action": "allow"}]
        }
    }
    if profiles_from is None:
        replies = {
            agent: [{**each, "delay": pace} for each in said] for agent, said in demo["replies"].items()
        }
        files |= {PROFILES: _SCRIPTED, _SCRIPT: replies}
    contents = {path: to_json(value, indent=2) + b"\n" for path, value in files.items()}
    for file in profiles_from.config.glob("profiles*.json") if profiles_from else ():
        contents[f"config/{file.name}"] = file.read_bytes()
    for path, content in contents.items():
        save(home, path, content)
    prepare_home(home)
    return Demo(home, project, f"{demo['message']} The tests run with `{demo['test']}`.")
