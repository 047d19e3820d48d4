"""The package as a user gets it: from a wheel or a Git URL, in an environment of its own."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.threads import test_review as examples
from tests.threads.team import Team

CHECKOUT = Path(__file__).parents[2]
SOURCES = ("cortexfs", "defaults", "schemas", "pyproject.toml", "README.md", "LICENSE", ".gitignore")


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def from_wheel(source):
    # By way of the source distribution, so that it is known to be complete too.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def from_git(source):
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@localhost commit -qm release"):
        run("git", *command.split(), cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture(params=[from_wheel, from_git])
def installed(request, cortexfs, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    source.mkdir()
    for path in (CHECKOUT / name for name in SOURCES if (CHECKOUT / name).exists()):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, source / path.name)
    venv.create(environment, symlinks=True)
    # The dependencies are borrowed, so that no network is needed. That leaves out the editable install.
    next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    python = environment / "bin" / "python"
    options = ("--offline", "--no-deps", "--no-build-isolation", "--python", python)
    run(sys.executable, "-m", "uv", "pip", "install", *options, request.param(source), cwd=tmp_path)
    shutil.rmtree(source)
    assert str(environment) in run(python, "-c", "import cortexfs; print(cortexfs.__file__)", cwd=tmp_path)
    cortexfs.command = str(environment / "bin" / "cortexfs")
    return cortexfs


def path_of(cortexfs, template):
    events = cortexfs.events("thread", "run", template, "do it")
    steps = [event for event in events if event["type"] == "step_started"]
    return [":".join(filter(None, (step["agent"], step["stage"]))) for step in steps]


def test_everything_that_ships_works(installed, model_server, tmp_path):
    assert "approved" in installed("demo", env={"TMPDIR": str(tmp_path)}).stderr
    run(Path(installed.command).with_name("cortex-task"), "list", cwd=tmp_path)
    installed.use_profile(model_server.profile())
    installed("doctor")
    assert list(installed.home.config.glob("schemas/*.json"))

    model_server.script("Written.", "Say more.", "More.", "[APPROVED]")
    assert path_of(installed, "doc-review")[1:] == ["doc-reviewer", "doc-writer:retry", "doc-reviewer"]

    examples.test_a_linear_pipeline_with_a_stage_that_continues_its_session(Team(installed, model_server))
    examples.test_convergence_on_a_forward_edge_repeats_its_source(
        Team(installed, model_server),
        script=["half", "[IMPLEMENTATION COMPLETE]", "checked"],
        code=0,
        path=["coder:implement", "coder:implement", "coder:review"],
    )
    examples.test_a_shell_whose_revision_must_say_so(
        Team(installed, model_server), "[REVISED]", "[APPROVED]", code=0, reason="converged", steps=4
    )

    assert "import" in installed.serve().get("/page/app.js")
