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
