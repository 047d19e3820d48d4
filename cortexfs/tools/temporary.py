"""Under bubblewrap, commands have a `/tmp` of their own. File tools mean the same folder by that name."""

import os
import re

from cortexfs.tools.base import Access, ToolContext
from cortexfs.tools.safety.rules import ruling
from cortexfs.tools.safety.sandbox import MACOS, Sandbox, problem
from cortexfs.tools.safety.sandbox_profiles import TEMPORARY

_PATH = re.compile(rf"(?P<top>(?:{'|'.join(TEMPORARY)})(?P<first>/[^/]+)?)(?P<rest>/.*)?", re.DOTALL)


def as_in_sandbox(tool: str, access: Access, context: ToolContext) -> Access:
    """What the user has there, or names in a rule, stays the machine's, unless the session has that file."""
    found = _PATH.fullmatch(os.path.normpath(access.target)) if access.kind in ("read", "write") else None
    if found is None:
        return access
    path, below = found[0], (found["first"] or "") + (found["rest"] or "")
    held = context.processes.held(context.log.session, Sandbox)
    if not (held and os.path.isfile(f"{held.scratch}{below}")):
        if below and os.path.lexists(found["top"]):
            return access
        rule = ruling(context.gate.rules, tool, Access(access.kind, path), None)
        if rule and rule.pattern.startswith(TEMPORARY):
            return access
    if not _is_replaced(path, context):
        return access
    return Access(access.kind, f"{Sandbox.of(context.processes, context.log.session).scratch}{below}")


def whereabouts(asked: str, path: str, context: ToolContext) -> str:
    """For a file that was written in either `/tmp`: who will not find it."""
    if not asked.startswith(TEMPORARY) or path.startswith(f"{context.site.workspace}/"):
        return ""
    held = context.processes.held(context.log.session, Sandbox)
    if held and path.startswith(own := f"{held.scratch}/"):
        private = f" Outside the sandbox it is {path}, and it is removed when your work ends."
        return "" if asked.startswith(own) else private
    unseen = _PATH.fullmatch(path) and _is_replaced(path, context)
    return " Sandboxed commands have their own /tmp, and do not see it." if unseen else ""


def _is_replaced(path: str, context: ToolContext) -> bool:
    confinement = None if MACOS else context.gate.confinement()
    return confinement is not None and confinement.level(path) is None and problem() is None
