"""The number of CPUs that this process can really use, which in a container is less than the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP_PATH = Path("/proc/self/cgroup")


def get_available_cpu_count() -> int:
    """Return the size of the process's affinity mask, limited by its cgroup quota (rounded up)."""
    cpu_count = os.process_cpu_count() or 1
    quota = read_cpu_quota(_CGROUP_ROOT, _MEMBERSHIP_PATH)
    return cpu_count if quota is None else min(cpu_count, math.ceil(quota))


def read_cpu_quota(cgroup_root: Path, membership_path: Path) -> float | None:
    """Return the smallest quota, in CPUs, of the cgroups in `membership_path` and their ancestors, if any has one."""
    quotas = [_read_directory_quota(directory) for directory in _list_cgroup_directories(cgroup_root, membership_path)]
    return min((quota for quota in quotas if quota is not None), default=None)


def _list_cgroup_directories(cgroup_root: Path, membership_path: Path) -> Iterator[Path]:
    try:
        lines = os.fsdecode(membership_path.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, group_name = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):  # The cgroup v2 line lists no controllers.
            continue
        # A container may mount its own group as the root, so that only the last ancestor exists.
        group = PurePosixPath(group_name.lstrip("/"))
        for ancestor in (group, *group.parents):
            yield cgroup_root / controllers / ancestor
            if controllers:
                yield cgroup_root / "cpu" / ancestor


def _read_directory_quota(directory: Path) -> float | None:
    with suppress(OSError, ValueError):  # An unlimited cgroup v2 has "max" as its quota.
        if (directory / "cpu.max").exists():
            quota_us, period_us = map(int, (directory / "cpu.max").read_text().split())
        else:
            quota_us = int((directory / "cpu.cfs_quota_us").read_text())
            period_us = int((directory / "cpu.cfs_period_us").read_text())
        if quota_us > 0 and period_us > 0:
            return quota_us / period_us
    return None
