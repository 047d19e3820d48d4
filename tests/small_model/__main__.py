"""Has a small real model call a tool through `cortexfs send`: `python -m tests.small_model [API ...]`.

This tests the protocol against a real server. The model is far too weak to show how well an agent works: it
calls a tool only after seeing an example, so each session begins with scripted turns.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.small_model.llama import CONTEXT_WINDOW, LOG, MODEL, serving

APIS = ("openai-chat", "anthropic", "openai-responses")
EXAMPLES = {"colour.txt": "green", "animal.txt": "otter"}
FILE, WORD = "fruit.txt", "pineapple"


def question(file):
    return f"Read {file} and tell me the word in it."


class Trial:
    def __init__(self, folder, api, url):
        self.folder = folder
        self.cortexfs("init")
        real = {"backend": "api", "api": api, "model": "smollm2", "contextWindow": CONTEXT_WINDOW}
        real |= {"baseUrl": url if api == "anthropic" else f"{url}/v1", "maxOutputTokens": 100}
        real |= {"price": {"input": 1, "output": 1}, "extraOption": {"temperature": 0}}
        profiles = {"real": real, "example": {"backend": "api", "api": "scripted", "script": "example.json"}}
        self.write("config/profiles.json", {"defaultProfile": "real", "profiles": profiles})
        agent = {"name": "reader", "systemPrompt": "You read files with the Read tool.", "tools": ["Read"]}
        self.write("config/thread-templates/agents/reader.json", agent)
        script = []
        for file, word in EXAMPLES.items():
            script += [
                {"calls": [{"name": "Read", "arguments": {"file_path": file}}]},
                f"The word is {word}.",
            ]
        self.write("example.json", script)
        (folder / "workspace").mkdir()
        for file, word in {**EXAMPLES, FILE: WORD}.items():
            (folder / "workspace" / file).write_text(word)

    def write(self, path, value):
        (self.folder / "home" / path).write_text(json.dumps(value))

    def cortexfs(self, *arguments, cwd=None, exits=(0,)):
        command = [Path(sys.executable).with_name("cortexfs"), *arguments, "--home", self.folder / "home"]
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
        if done.returncode not in exits:
            sys.exit(f"cortexfs {arguments[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def ask(self, file, *options):
        arguments = ["send", question(file), "--agent", "reader", "--format", "json", "--timeout", "900"]
        return json.loads(self.cortexfs(*arguments, *options, cwd=self.folder / "workspace").splitlines()[-1])

    def run(self):
        for number, file in enumerate(EXAMPLES):
            self.ask(file, "--profile", "example", *["--continue"] * bool(number))
        return self.ask(FILE, "--profile", "real", "--continue")

    def offer_every_tool(self):
        """The server makes a grammar of the tools' schemas. The cap stops the agent after one call."""
        self.cortexfs(
            "send", "Say hi.", "--max-cost", "0.000001", cwd=self.folder / "workspace", exits=(0, 1)
        )
        # Some builds fail the call, and others only log this and let the model write what it likes.
        if "failed to parse grammar" in LOG.read_text(errors="replace"):
            sys.exit(f"The server cannot use the tools' schemas. See {LOG}.")


def main(apis):
    if not set(apis) <= set(APIS):
        sys.exit(f"Choose from {', '.join(APIS)}.")
    with serving() as url:
        for api in apis:
            with tempfile.TemporaryDirectory() as folder:
                trial = Trial(Path(folder), api, url)
                result = trial.run()
                trial.offer_every_tool()
            calls, tokens = result["accounting"]["calls"], result["accounting"]["tokens"]
            print(f"{MODEL} over {api}: {result['text']!r} in {calls} calls, {tokens}")
            # Only a call of the tool can have told it the word.
            if WORD not in result["text"].lower():
                sys.exit(f"The reply lacks {WORD!r}, the word in {FILE}.")


if __name__ == "__main__":
    main(sys.argv[1:] or APIS)
