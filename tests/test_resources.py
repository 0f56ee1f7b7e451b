"""The memory that is available inside control groups, read from mock files."""

from types import SimpleNamespace

import psutil
import pytest

from vicinal.runtime import resources

MB = 10**6
NO_LIMIT = {1: 2**63 - 4096, 2: "max"}


def write_group(root, version, path, limit=None, used=0, mapped=0, more=""):
    folder = root / ("memory" if version == 1 else "") / path
    folder.mkdir(parents=True, exist_ok=True)
    limit_file, usage_file = {1: ("limit_in_bytes", "usage_in_bytes"), 2: ("max", "current")}[version]
    prefix = "total_" if version == 1 else ""
    (folder / f"memory.{limit_file}").write_text(f"{NO_LIMIT[version] if limit is None else limit * MB}\n")
    (folder / f"memory.{usage_file}").write_text(f"{(used + mapped) * MB}\n")
    pages = mapped * MB // 2
    (folder / "memory.stat").write_text(f"{prefix}active_file {pages}\n{prefix}inactive_file {pages}\n{more}")


def join(root, version, path):
    (root / "own").write_text(f"5:cpu,cpuacct:/other\n4:memory:/{path}\n0::/\n" if version == 1 else f"0::/{path}\n")


@pytest.fixture(autouse=True)
def mock_system(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "CGROUP", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=8000 * MB))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("own", "groups", "expected"),
    [
        ("", {"": (1000, 200, 800)}, 800),
        ("", {"": (1000, 1001)}, 0),
        ("a", {"": (), "a": ()}, 8000),
        ("a/b", {"a": (3000, 2500), "a/b": (1000, 100), "other": (1,)}, 500),
        ("a/b/c", {"a": (3000, 100), "a/b": (1000, 100), "a/b/c": ()}, 900),
        ("docker/1f", {"": (2000, 500)}, 1500),
        ("docker/1f/job", {"": (2000, 500), "job": (700, 400)}, 300),
    ],
    ids=["mapped pages", "over", "no limit", "full parent", "limit between", "host's path", "nested in a container"],
)
def test_the_tightest_group_decides(tmp_path, version, own, groups, expected):
    join(tmp_path, version, own)
    for path, sizes in groups.items():
        write_group(tmp_path, version, path, *sizes)
    assert resources.available_bytes() == expected * MB


def test_a_limit_above_the_groups_that_are_shown(tmp_path):
    join(tmp_path, 1, "pod/container")
    write_group(tmp_path, 1, "", None, 100, more=f"hierarchical_memory_limit {140 * MB}\n")
    with pytest.raises(MemoryError, match=r"5 rows need 2\.0 GB, but 40 MB are available\. Ask for less"):
        resources.require_memory(2000 * MB, "rows", 5, "Ask for less")


def test_a_system_without_groups():
    assert resources.available_bytes() == 8000 * MB
