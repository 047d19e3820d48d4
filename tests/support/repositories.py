"""Git as a user runs it."""

import subprocess


def git(folder, *arguments):
    identity = ["-c", "user.name=user", "-c", "user.email=user@example.com"]
    done = subprocess.run(["git", "-C", folder, *identity, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def commit(folder, files, message="Change files"):
    write(folder, files)
    git(folder, "add", "--", *files)
    git(folder, "commit", "-m", message)


def repository(folder, files=None):
    """Make the folder a repository with one commit and no remote."""
    git(folder, "init", "--initial-branch=main")
    commit(folder, files or {"README.md": "A project.\n"}, "Start")
    return folder


def contents(folder):
    """Every file outside `.git`, by relative path."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes().decode() for path in files}
