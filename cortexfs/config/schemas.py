"""JSON Schemas of the hand-edited files. `python -m cortexfs.config.schemas` rewrites `schemas/`."""

from typing import Any

import msgspec

from cortexfs.config.builders.formats import AgentFile, BindingFile, GraphFile, ShellFile
from cortexfs.config.experiment import Experiment
from cortexfs.config.profiles_file import ProfilesFile
from cortexfs.config.settings import Settings
from cortexfs.home.model import to_json
from cortexfs.home.paths import shipped

_FILES: dict[str, tuple[type, ...]] = {
    "agent": (AgentFile,),
    "template": (GraphFile, BindingFile),
    "shell": (ShellFile,),
    "profiles": (ProfilesFile,),
    "settings": (Settings,),
    "experiment": (Experiment,),
}


def schema_of(*shapes: type) -> dict[str, Any]:
    """The schema of a file that has one of these shapes."""
    roots, definitions = msgspec.json.schema_components(shapes)
    for shape in shapes:
        definitions[shape.__name__]["properties"]["$schema"] = {"type": "string"}
    root = roots[0] if len(roots) == 1 else {"anyOf": list(roots)}
    schema: dict[str, Any] = _for_people(
        {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}
    )
    return schema


def _for_people(node: Any) -> Any:
    """Money is written as a number, although the journal stores it as text."""
    if isinstance(node, list):
        return [_for_people(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("format") == "decimal":
        node = {key: value for key, value in node.items() if key != "format"} | {
            "type": "number",
            "minimum": 0,
        }
    return {key: _for_people(value) for key, value in node.items()}


def generate() -> dict[str, bytes]:
    return {
        f"{name}.schema.json": to_json(schema_of(*shapes), indent=2) + b"\n"
        for name, shapes in _FILES.items()
    }


if __name__ == "__main__":
    for file, content in generate().items():
        (shipped("schemas") / file).write_bytes(content)
