"""Formatters and language servers, after a file was written. Their trouble never fails the edit."""

import shlex
from collections.abc import Mapping

from cortexfs.config.file_programs import Role, completed
from cortexfs.config.settings import FileProgram
from cortexfs.errors import CortexError
from cortexfs.tools.base import ToolContext, ToolError
from cortexfs.tools.safety.safe_files import read_file, write_file
from cortexfs.tools.safety.sandbox import run_confined
from cortexfs.tools.text_files import decode

FORMAT_SECONDS = 30
MOST_DIAGNOSTICS = 20


async def remarks(role: Role, path: str, context: ToolContext) -> list[str]:
    settings = context.settings
    if context.site.workspace is None or not path.startswith(f"{context.site.workspace.resolve()}/"):
        return []
    servers = settings.lsp if settings.lsp_diagnostics else {}
    entries, run = (settings.formatter, _format) if role == "formatter" else (servers, _diagnose)
    found = []
    for name, program in _for_file(role, entries, path).items():
        found += await run(name, program, path, context)
    return found


def _for_file(role: Role, entries: Mapping[str, FileProgram], path: str) -> dict[str, FileProgram]:
    programs = {name: completed(role, name, entry) for name, entry in entries.items() if not entry.disabled}
    return {name: program for name, program in programs.items() if path.endswith(program.extensions)}


async def _format(name: str, program: FileProgram, path: str, context: ToolContext) -> list[str]:
    words = [word.replace("$FILE", path) for word in program.command]
    before = read_file(path)
    # A formatter runs the project's own configuration and plugins, which the agent can edit.
    done = await run_confined(
        context.gate.confinement(),
        context.processes,
        shlex.join(words if words != list(program.command) else [*words, path]),
        owner=context.log.session,
        cwd=context.site.directory,
        timeout=FORMAT_SECONDS,
        env=program.env,
    )
    if done.timed_out or done.code:
        cause = (
            f"it took more than {FORMAT_SECONDS} s"
            if done.timed_out
            else (done.stderr or done.stdout).strip()
        )
        return [f"The formatter {name} failed: {context.log.tree.secrets.mask(cause)[:1000]}"]
    if (after := read_file(path)) == before:
        return []
    write_file(path, after)  # The formatter did not sync, and the edit must survive a power cut.
    return [f"{name} reformatted the file. Read it before you edit it again."]


async def _diagnose(name: str, program: FileProgram, path: str, context: ToolContext) -> list[str]:
    try:
        from cortexfs.tools.standard.language_server import LanguageServer
    except ModuleNotFoundError as error:
        return [f"The file was not checked: {error.name} is missing. The user can install cortexfs[lsp]."]
    key = (LanguageServer, name, context.site.workspace)
    server = context.processes.resource(context.log.session, key, lambda: LanguageServer(program, context))
    try:
        file = decode(read_file(path))
        problems = await server.check(path, file.plain) if file else []
    except (ToolError, CortexError) as error:
        return [f"The language server {name} did not check the file: {error}"]
    if not problems:
        return []
    more = [f"… and {len(problems) - MOST_DIAGNOSTICS} more"] if len(problems) > MOST_DIAGNOSTICS else []
    return [f"{name} reports:", *problems[:MOST_DIAGNOSTICS], *more]
