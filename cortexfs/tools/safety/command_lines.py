"""Reads a shell line well enough to match rules: strictly for allowing, generously for denying."""

import re

TOKEN = re.compile(
    r"""(?P<harmless>(?<=\s)(?:[12]?>&[12]|[12&]?>\ ?/dev/null)(?=$|[\s;&|]))
      | (?P<separator>[;&|\n]+)
      | (?P<plain>'[^']*' | "(?:[^"\\$`]|\\[^\n]|\$(?=\w))*" | \\[^\n] | \$(?=\w)
          | [^;&|\n'"\\$`<>()\#\r] | (?<=\w)\#)
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
BOUNDARY = re.compile(r"[;&|\n`(){}]")
ASSIGNMENT = re.compile(r"\w+=")
RUNS_ANOTHER = (
    "! bash builtin command dash do doas elif else env eval exec find if nice nohup setsid sh stdbuf sudo"
    " then time timeout until watch while xargs zsh"
)
MOST_WRAPPER_WORDS = 32


def simple_commands(line: str) -> list[str] | None:
    """The commands of a list or pipeline. None if the line substitutes, redirects or is otherwise unclear."""
    commands = [""]
    for token in TOKEN.finditer(line):
        if token.lastgroup == "other":
            return None
        if token.lastgroup == "separator":
            commands.append("")
        elif token.lastgroup == "plain":
            commands[-1] += token[0]
    return [command.strip(" \t") for command in commands if command.strip(" \t")] or None


def possible_commands(line: str) -> list[str]:
    """Whatever in the line might run as a command: also inside substitutions, and behind `env` or `sh -c`."""
    found = [line.strip()]
    for part in BOUNDARY.split(re.sub(r"""\\\n|['"\\]""", "", line)):
        words = part.split()
        while words and ASSIGNMENT.match(words[0]):
            del words[0]
        wrapped = bool(words) and words[0].rpartition("/")[2] in RUNS_ANOTHER.split()
        for start in range(min(len(words), MOST_WRAPPER_WORDS if wrapped else 1)):
            program, *rest = words[start:]
            found += [" ".join([name, *rest]) for name in {program, program.rpartition("/")[2]}]
    return found
