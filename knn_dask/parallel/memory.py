"""The memory that this process may use.

Dask has a function for it, which takes most of a second to import and reads only the root control
group. That is a container's limit, but a Slurm job's or a systemd unit's lies further down.
"""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")
#: For versions 2 and 1 of control groups: the controller's name and folder, and its limit files.
_LIMIT_FILES = {"": ("memory.max", "memory.high"), "memory": ("memory.limit_in_bytes",)}


def process_memory() -> int:
    """The least of the machine's memory and of the limits that are set on this process."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits += [*_group_limits(), psutil.Process().rlimit(psutil.RLIMIT_RSS)[1]]
    return int(min(limit for limit in limits if limit > 0))


def _group_limits() -> Iterator[int]:
    """A group is bound by its own limit and by those of all groups above it."""
    for line in _text(_OWN_GROUPS).splitlines():
        _, controller, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            for name in _LIMIT_FILES.get(controller, ()):
                if (limit := _text(_GROUPS / controller / folder / name)).isdecimal():
                    yield int(limit)


def _text(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError:
        return ""
