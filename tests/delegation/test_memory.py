import pytest

from cortexfs.config.first_use import prepare_home
from cortexfs.config.library import Config
from cortexfs.delegation.admission import Admission
from cortexfs.delegation.memory import GIB, Memory, cgroup_limits, measure


@pytest.mark.parametrize(
    ("own", "available", "admitted"),
    [(0.1, 8, 8), (1, 8, 4), (2, 8, 2), (0.1, 1.5, 4), (0.1, 0.5, 2)],
)
def test_pressure_lowers_admission(home, own, available, admitted):
    prepare_home(home)
    admission = Admission(Config(home), lambda: Memory(int(own * GIB), int(available * GIB), 16 * GIB))
    assert sum(admission.tasks.try_take(f"agent-{n}") for n in range(20)) == admitted
    report = admission.report()
    assert (report.effective, report.memory_pressure_reason is None) == (admitted, admitted == 8)


def test_the_environment_overrides_the_file(home, monkeypatch):
    prepare_home(home)
    (home.config / "settings.json").write_text('{"cortex": {"maxConcurrentTasks": 5}}')
    monkeypatch.setenv("CORTEX_GLOBAL_CONCURRENCY", "3")
    report = Admission(Config(home), lambda: Memory(0, 8 * GIB, 16 * GIB)).report()
    assert (report.configured, report.environment, report.effective, report.source) == (
        5,
        3,
        3,
        "environment",
    )


def test_a_control_group_above_us_counts_without_its_page_cache(tmp_path):
    (tmp_path / "outer" / "inner").mkdir(parents=True)
    (tmp_path / "outer" / "inner" / "memory.max").write_text("max\n")
    for name, text in {"max": "1000", "current": "900", "stat": "anon 600\ninactive_file 300"}.items():
        (tmp_path / "outer" / f"memory.{name}").write_text(text + "\n")
    assert cgroup_limits(tmp_path, "0::/outer/inner\n") == [(400, 1000)]
    assert 0 < measure().available <= measure().total
