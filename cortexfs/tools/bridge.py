"""`cortex-task` inside an agent's shell, where the Home is out of reach: the owner runs it instead."""

import os
import sys

SOCKET = "CORTEX_TASK_SOCKET"


def forward(arguments: list[str]) -> int | None:
    """Have the owner run `cortex-task`, and return its exit code. None outside an agent's shell."""
    address = os.environ.get(SOCKET)
    if not address:
        return None
    import json
    import socket

    try:
        with socket.socket(socket.AF_UNIX) as owner, owner.makefile("rb") as replies:
            owner.connect(address)
            owner.sendall(json.dumps(arguments).encode() + b"\n")
            code, stdout, stderr = json.load(replies)
    except (OSError, ValueError) as error:
        print(f"cortex-task cannot reach cortexfs: {error}", file=sys.stderr)
        return 2
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
    return int(code)
