import subprocess

import pytest

from cortexfs.config.experiment import read_experiment
from cortexfs.config.library import Config
from cortexfs.config.problems import InvalidError
from cortexfs.config.snapshot import settle
from cortexfs.config.source import SETTINGS
from cortexfs.errors import ConflictError, NotFoundError
from cortexfs.sessions.provenance import take_snapshot


def experiment(files, **fields):
    return read_experiment(files.write("experiment.json", {"version": 1, **fields}))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"version": 2}, "version:"),
        (
            {"overrides": {"compaction": {"prun": False}}},
            ":5: overrides.compaction.prun: unknown field; did you mean",
        ),
        ({"overrides": {"controlProfile": "full_access"}}, "overrides.controlProfile: unknown field"),
        (
            {"overrides": {"execution": {"agentWorkers": 2}}},
            "overrides.execution.agentWorkers: unknown field",
        ),
        ({"runtime": {"execution": {"agentWorkers": 0}}}, "must be at least 1"),
    ],
)
def test_the_file_is_strict(files, fields, expected):
    with pytest.raises(InvalidError) as caught:
        experiment(files, **fields)
    assert expected in str(caught.value)


def test_the_snapshot_names_the_winning_layers(files, monkeypatch):
    files.write(SETTINGS, {"compaction": {"auto": False, "prune": True}})
    monkeypatch.setenv("CORTEX_GLOBAL_CONCURRENCY", "3")
    varied = experiment(
        files, overrides={"compaction": {"prune": False}}, runtime={"execution": {"agentWorkers": 2}}
    )
    settings, snapshot = settle(Config(files.home, varied).current, varied)
    assert (settings.compaction.auto, settings.compaction.prune, settings.execution.agent_workers) == (
        False,
        False,
        2,
    )
    assert {key: origin for key, origin in snapshot.layers.items() if origin != "default"} == {
        "compaction.auto": SETTINGS,
        "compaction.prune": "experiment",
        "execution.agentWorkers": "experiment",
        "cortex.maxConcurrentTasks": "env:CORTEX_GLOBAL_CONCURRENCY",
    }
    assert settle(files.library)[1].fingerprint != snapshot.fingerprint
    files.write(SETTINGS, {"compaction": {"auto": False, "prune": False}, "execution": {"agentWorkers": 2}})
    assert settle(files.library)[1].fingerprint == snapshot.fingerprint


def test_a_server_must_already_have_the_runtime(files):
    assert settle(files.library, experiment(files, runtime={"execution": {"agentWorkers": 32}}))
    with pytest.raises(ConflictError, match=r"execution\.agentWorkers to be 2, and the server has 32"):
        settle(files.library, experiment(files, runtime={"execution": {"agentWorkers": 2}}))
    with pytest.raises(NotFoundError, match="cheap"):
        settle(files.library, experiment(files, overrides={"modelRoles": {"compaction": "cheap"}}))
    with pytest.raises(InvalidError, match='no tool group "nonesuch"'):
        settle(files.library, experiment(files, overrides={"toolExposure": {"deferred": ["nonesuch"]}}))


def test_provenance_has_commits_and_plugin_versions(files, workspace):
    def git(*args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *args], cwd=workspace, text=True).strip()

    git("init", "-q", "-b", "work")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    files.write("plugins/notes/.claude-plugin/plugin.json", {"version": "1.2"})
    files.write("plugins/torn/plugin.json", "{")
    for _ in ("loose", "packed"):
        provenance = take_snapshot(files.library.source.home, settle(files.library)[1], workspace).provenance
        assert (provenance.workspace.commit, provenance.workspace.branch) == (
            git("rev-parse", "HEAD"),
            "work",
        )
        git("pack-refs", "--all")
    assert [(plugin.name, plugin.version) for plugin in provenance.plugins] == [
        ("notes", "1.2"),
        ("torn", None),
    ]
