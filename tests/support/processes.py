"""What /proc says of the processes that a test has started."""

from pathlib import Path

STATE, PARENT, START = 0, 1, 19


def stat_of(pid):
    """The fields that follow the command's name, or None if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return fields if fields and fields[STATE] != "Z" else None


def is_running(pid):
    return stat_of(pid) is not None


def children_of(parent):
    """The ids of a process's running children, oldest first."""
    stats = {int(path.name): stat_of(path.name) for path in Path("/proc").glob("[0-9]*")}
    children = [pid for pid, fields in stats.items() if fields and int(fields[PARENT]) == parent]
    return sorted(children, key=lambda pid: (int(stats[pid][START]), pid))


def is_asleep(pid):
    """Whether all its threads are. A thread that spins is always runnable."""
    stats = [stat_of(thread.name) for thread in Path(f"/proc/{pid}/task").iterdir()]
    return all(fields and fields[STATE] == "S" for fields in stats)


def megabytes(pid, key):
    """A size such as VmRSS, or None if the kernel does not give it."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1000 for line in lines if line.startswith(key)), None)
