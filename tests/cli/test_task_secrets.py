"""A secret that was typed into `TASKS.yaml` is not printed with what is wrong there."""

import pytest

SECRET = "sk-live-0123456789abcdefXYZ"


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", SECRET)


@pytest.mark.parametrize("row", ["text: x, depends-on: [{}]", "text: x, priority: {}", "text: use,{}"])
def test_faults_are_masked(cortexfs, row):
    cortexfs.write("context/projects/app/TASKS.yaml", f"- {{id: a, {row.format(SECRET)}}}")
    assert "[masked secret]" in cortexfs("task", "lint", code=None).stdout
    for command in (("task", "lint", "--format", "json"), ("report",), ("doctor",)):
        assert SECRET not in cortexfs(*command, code=None).stdout


@pytest.mark.parametrize("row", ["text: x, priority: {}", "text: x, not-before: {}", "text: *{}"])
def test_a_file_that_cannot_be_read_is_refused_without_the_secret(cortexfs, row):
    cortexfs.write("context/projects/app/TASKS.yaml", f"- {{id: a, {row.format(SECRET)} }}")
    for command in (["list"], ["show", "a"], ["add", "--text", "y"], ["archive"], ["run"]):
        result = cortexfs("task", *command, code=2)
        assert "[masked secret]" in result.stdout + result.stderr
        assert SECRET not in result.stdout + result.stderr


def test_the_archive_is_refused_without_the_secret(cortexfs):
    cortexfs.write("context/projects/app/TASKS.yaml", "tasks: []")
    cortexfs.write("context/projects/app/TASKS.archive.yaml", f"- {{id: a, text: x, status: {SECRET}}}")
    assert "[masked secret]" in cortexfs("task", "list", "--all", code=2).stderr


def test_the_dispatcher_warns_without_the_secret(cortexfs):
    cortexfs.write("context/projects/app/TASKS.yaml", f"- {{id: a, text: use,{SECRET}}}")
    warned = cortexfs("task", "run", code=None).stderr
    assert "YAML reads `[masked secret]` as a key" in warned
    assert SECRET not in warned
