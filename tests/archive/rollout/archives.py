"""Making, reading and altering rollouts in tests."""

import hashlib
import json
import subprocess
import sys
import zipfile

from cortexfs.record import lines
from cortexfs.runtime.api.transfer import ExportRequest, ImportRequest, import_session
from cortexfs.runtime.client import perform
from tests.support.cli import COMMAND

# A small parent, because a child's peak counts the memory of the process that it was forked from.
_MEASURED = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""


def measured(*arguments, cwd):
    """The command's exit code, its peak memory in MiB, and its stderr."""
    command = [sys.executable, "-c", _MEASURED, COMMAND, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    code, peak = map(int, done.stdout.splitlines()[-1].split())
    return code, peak, done.stderr


def exported(home, session, file, form="rollout", run=None):
    file.write_bytes(b"".join(ExportRequest(session, form, run).begin(home).chunks))
    return file


async def imported(home, file, workspace):
    return await perform(home, import_session, ImportRequest(str(workspace), body=file))


def contents(file):
    with zipfile.ZipFile(file) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    return json.loads(entries.pop("manifest.json")), entries


def repack(file, manifest, entries, *, rehash=True):
    if rehash:
        manifest["entries"] = [
            {"path": name, "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
            for name, data in entries.items()
        ]
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {**entries, "manifest.json": json.dumps(manifest)}.items():
            archive.writestr(name, data)


def edit_events(manifest, entries, change):
    """Let `change` alter each event in place, and seal the journal again."""
    head, sealed = lines.GENESIS, []
    for data in entries["journal.jsonl"].splitlines():
        line = json.loads(data)
        for event in line["events"]:
            change(event)
        del line["hash"]
        body = json.dumps(line, separators=(",", ":"), ensure_ascii=False)[1:] + "\n"
        sealed.append(lines.seal(head, body.encode()))
        head = lines.hash_of(sealed[-1])
    entries["journal.jsonl"] = b"".join(sealed)
    manifest["journals"][0]["head"] = head.decode()


def traces(home):
    """All that an import could leave."""
    places = (home.sessions, home.snapshots, home.inbox, home.thread_folders)
    return [
        *(path for place in places for path in place.rglob("*")),
        *home.meta.glob(".import*"),
        *home.meta.glob("workspaces.json"),
    ]
