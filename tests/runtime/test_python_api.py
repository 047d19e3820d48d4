import re
import subprocess
import sys
from pathlib import Path


def test_the_manuals_example_runs(cortexfs, model_server, workspace):
    cortexfs.use_profile(model_server.profile())
    model_server.respond(lambda request: f"I was asked: {request.prompt.splitlines()[-1]}")
    manual = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    ran = subprocess.run([sys.executable, "-c", example], cwd=workspace, capture_output=True, text=True)
    assert ran.stdout.splitlines() == [
        "completed I was asked: Where is the parser? 0.00045",
        "completed I was asked: Where are the tests? 0.00045",
    ], ran.stderr
