"""Patches that `git apply` takes, without the binary files that hold a secret."""

import re
from collections.abc import Callable

from cortexfs.home.git import PLAIN_DIFF, Git
from cortexfs.record.masking import masked_patch
from cortexfs.record.secrets import Secrets
from cortexfs.text import printable

_FILE_START = re.compile(r"(?m)^(?=diff --git )")
_BINARY = re.compile(r"(?m)^index (\w+)\.\.(\w+).*\nGIT binary patch$")


def changes(git: Git, before: str, after: str) -> dict[str, list[str]]:
    """Each path, with its mode and its blob on either side."""
    fields = git.names("diff-tree", "-r", "-z", before, after)
    return {
        printable(name): details[1:].split() for details, name in zip(fields[::2], fields[1::2], strict=True)
    }


def between(git: Git, before: str, after: str, secrets: Secrets, *, binary: bool) -> tuple[str, list[str]]:
    """The masked patch, and the paths that it leaves out.

    Binary content is encoded, so no mask would find a secret in it.
    """
    command = ("diff-tree", "--binary" if binary else "-p", "-M", *PLAIN_DIFF)
    text = git.raw(*command, before, after).decode(errors="replace")
    contents = ((blob, git.raw("cat-file", "blob", blob)) for blob in _binary_blobs(text))
    secret = {blob for blob, content in contents if secrets.mask_bytes(content) is not content}
    names = []
    if secret:
        names = [name for name, sides in changes(git, before, after).items() if secret.intersection(sides)]
        text = without(text, lambda part: secret & _binary_blobs(part))
    return masked_patch(text, secrets), names


def without(patch: str, is_hidden: Callable[[str], object]) -> str:
    """A file whose type changed has two parts, as if deleted and then added. They go together."""
    files = [(part.partition("\n")[0], part) for part in _FILE_START.split(patch)]
    hidden = {heading for heading, part in files if is_hidden(part)}
    return "".join(part for heading, part in files if heading not in hidden)


def _binary_blobs(patch: str) -> set[str]:
    return {blob for sides in _BINARY.findall(patch) for blob in sides if blob.strip("0")}
