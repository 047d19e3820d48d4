import subprocess
import sys
import tempfile

from cortexfs.home.scratch import Scratch

KILLED = """
import os
from cortexfs.home.scratch import Scratch
(Scratch().path / "file").touch()
os.kill(os.getpid(), 9)
"""


def test_the_folder_of_a_killed_process_goes_and_all_others_stay(workspace, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(workspace))
    monkeypatch.setattr(tempfile, "tempdir", str(workspace))
    (workspace / "cortexfs-demo-1").mkdir()
    (workspace / "cortexfs-tmp-link").symlink_to("cortexfs-demo-1")
    subprocess.run([sys.executable, "-c", KILLED], check=False)
    assert list(workspace.glob("*/file"))
    with Scratch() as in_use:
        Scratch().remove()
        left = {path.name for path in workspace.iterdir()}
        assert left == {in_use.name, "cortexfs-demo-1", "cortexfs-tmp-link"}
    assert not in_use.exists()
