"""Which values are secrets, and what that keeps out of the Home's history."""

import pytest

from cortexfs.home.credentials import is_secret
from cortexfs.home.paths import Home
from tests.support.machine import Machine
from tests.support.repositories import git

TOKEN = "ghp_x7Kq92LmZp04RtVb81NcYw"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CACHE_KEY", "node-modules-x64"),
        ("SORT_KEY", "CREATED_AT_DESC"),
        ("PARTITION_KEY", "customerNumber"),
        ("HOTKEY", "control-shift-p"),
        ("SSH_KEY", "/not/mounted/deploy.pem"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "./keys/service-account.json"),
    ],
)
def test_labels_and_paths_are_no_secrets(name, value):
    assert not is_secret(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAIL_KEY", TOKEN),
        ("MAIL_KEY", "3f2b8c1e-9d4a-4e7b-a6c5-0f1e2d3c4b5a"),
        ("MAIL_KEY", "qzxwvkjhgfdpaelm"),
        ("MAIL_KEY", "wrpa netu dkos hbim"),
        ("MAIL_KEY", "7K2Q-9XB4-M3T8"),
        ("BACKUP_KEY", "correct-horse-battery-staple"),
        ("BACKUP_KEY", "correct-horse"),
        ("MAIL_KEY", "kaborimetula"),
        ("SNAPSHOT_KEY", "correct-horse"),
        ("SHOP_API_KEY", "my-local-phrase"),
        ("DB_PASSWORD", "correct-horse"),
        ("AWS_SECRET_ACCESS_KEY", "/wJalrXUtnFEMI/K7MDENG/bPxRfiCY"),
    ],
)
def test_generated_values_and_declared_ones_are_secrets(name, value):
    assert is_secret(name, value)


@pytest.mark.parametrize(
    ("name", "value", "is_kept_out"),
    [
        ("CACHE_KEY", "billing-service", False),
        ("POSTGRES_PASSWORD", "billing-service", False),
        ("CACHE_KEY", TOKEN, True),
        ("DB_PASSWORD", "correct-horse-battery-staple", True),
    ],
)
def test_only_a_real_secret_keeps_a_backlog_out_of_history_and_merges(
    cortexfs, tmp_path, workspace, name, value, is_kept_out
):
    env, other = {name: value}, Machine(Home(tmp_path / "other"), workspace)
    options = ("--project", "app", "--done-when", "Done", "--template", "default")
    added = cortexfs("task", "add", "--text", f"Fix {value}", *options, env=env)
    other("init")
    merged = other("data", "merge", cortexfs.home.root, env=env)
    other.close()
    for home, said in ((cortexfs.home, added.stderr), (other.home, merged.stdout)):
        assert (value not in git(home.root, "log", "-p", "--all")) == is_kept_out
        assert (f"the value of {name}" in said) == is_kept_out
        assert not (is_kept_out and value in said)


def test_a_server_keeps_the_same_values_out_of_history(cortexfs):
    server = cortexfs.serve(env={"POSTGRES_PASSWORD": "billing-service", "MAIL_KEY": TOKEN})
    fields = {"project": "app", "doneWhen": "Done", "template": "default"}
    for value in ("billing-service", TOKEN):
        server.post("/v1/tasks", {"text": f"Fix {value}", **fields})
    history = git(cortexfs.home.root, "log", "-p", "--all")
    assert "text: Fix billing-service" in history
    assert TOKEN not in history
    assert "the value of MAIL_KEY" in (cortexfs.workspace.parent / "server-0.log").read_text()
