"""The commands of docs/quickstart.md, as a shell runs them, with the real Claude Code."""

import os
import re
import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "quickstart.md"


def test_the_quickstart_leads_to_a_landed_change(
    cortexfs, model_server, programs, repository, home, tmp_path
):
    claude = programs["claude"]
    cortexfs.use_profile(claude.profile(model_server))
    model_server.script(claude.shell("echo fixed > a.txt"), "Made.", "[APPROVED]")
    (Path.home() / ".cortex").symlink_to(home.root)
    environment = os.environ | {"TMPDIR": str(tmp_path), "EDITOR": "sed -i.old s/Change/Mend/"}
    for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL):
        done = subprocess.run(
            ["sh", "-ec", block], cwd=repository, env=environment, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, block + done.stdout + done.stderr
        if found := re.search(r"thr_\w+", done.stdout):
            environment["thread"] = found[0]
    assert (repository / "a.txt").read_text() == "fixed\n"
    assert "Mend code" in cortexfs("thread", "templates").stdout
    assert (Path.home() / "home.tar.gz").exists()
