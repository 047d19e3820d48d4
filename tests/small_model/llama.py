"""llama.cpp serving SmolLM2 on loopback. What is missing is set up under `.cache/`."""

import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.environments import CACHE, environment, free_port

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONTEXT_WINDOW = 8192
FOLDER = CACHE / "small-model"
LOG = FOLDER / "server.log"
HERE = Path(__file__).parent


def server_program():
    program = FOLDER / "llama" / "bin" / "llama-server"
    if program.exists():
        return program
    if installed := shutil.which("llama-server"):
        return installed
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        sys.exit("Put llama.cpp's llama-server on PATH, or micromamba, which can install it.")
    place = ["--prefix", FOLDER / "llama", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([conda, "create", "--yes", "--quiet", *place, "llama.cpp=*=cpu*"], check=True)
    return program


def model_file():
    target, checkpoint = FOLDER / "smollm2.gguf", FOLDER / "checkpoint"
    if not target.exists():
        programs = environment(FOLDER / "python", "huggingface_hub", "gguf", "safetensors", "ml_dtypes")
        files = [f"--include=*.{suffix}" for suffix in ("json", "safetensors", "txt")]
        subprocess.run([programs / "hf", "download", MODEL, *files, "--local-dir", checkpoint], check=True)
        subprocess.run([programs / "python", HERE / "convert.py", checkpoint, target], check=True)
        shutil.rmtree(checkpoint)
    return target


def is_ready(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health", timeout=5):
            return True
    except OSError:
        return False


@contextmanager
def serving():
    """The server's URL, once the model is loaded."""
    command, port = [server_program(), "--model", model_file()], free_port()
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--ctx-size",
        str(CONTEXT_WINDOW),
        "--parallel",
        "1",
    ]
    command += ["--jinja", "--chat-template-file", HERE / "chat.jinja"]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + 300
    with LOG.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not is_ready(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"llama-server did not start. See {LOG}.")
                time.sleep(0.2)
            yield url
        finally:
            server.kill()
