"""File tools mean the machine's `/tmp`, and sandboxed commands their own."""

import os
import sys
from pathlib import Path

import pytest

from cortexfs.tools.base import Answer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Seatbelt has no private /tmp")


@pytest.fixture
def name():
    """A name in the machine's `/tmp` that nothing has."""
    path = Path(f"/tmp/cortexfs-test-{os.urandom(6).hex()}")
    yield str(path)
    path.unlink(missing_ok=True)


async def test_a_file_written_there_asks_and_stays_and_the_agent_is_told_who_sees_it(bench, name):
    bench.answers.append(Answer(allow=True))

    assert "do not see it" in await bench.ok("Write", file_path=name, content="kept")
    assert "No such file" in await bench.fails("Bash", command=f"cat {name}")
    assert (len(bench.questions), Path(name).read_text()) == (1, "kept")


async def test_file_tools_and_commands_share_tmpdir_unasked(bench):
    path = await bench.ok("Bash", command="echo $TMPDIR/a")

    assert await bench.ok("Write", file_path=path, content="shared") == f"Wrote {path}."
    assert await bench.ok("Bash", command="cat /tmp/a") == "shared"
    assert bench.questions == []


async def test_without_a_sandbox_there_is_nothing_to_tell(bench, name):
    bench.configure(controlProfile="full_access")

    assert await bench.ok("Write", file_path=name, content="kept") == f"Wrote {name}."
