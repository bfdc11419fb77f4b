"""The child process in which template.c has chat templates rendered: its packets and its limits.

The library holds this file, and runs it as `python -c` with three limits as arguments: seconds of
processor time for a request, bytes of memory for a request, and bytes of output. child.h describes
the packets.

    to here                                          back, after a field for any error
    the name and source of each other module         (no answer)
    the template; the one for tools, if any          (no answer)
    repairs.Syntax; BOS, EOS, UNK, PAD; controls     what follows a reply
    JSON; variables; the part that is continued;     variables that are not read; the prompt;
        role, text and reasoning, ...                    its markup, for moe_encode_rendered

The last may come any number of times.
"""

import contextlib
import os
import resource
import signal
import struct
import sys
import types
from collections.abc import Callable

LENGTH = struct.Struct("=Q")
SECONDS, MEMORY, OUTPUT = map(int, sys.argv[1:4])
MEMORY_A_BYTE = 24  # for a request so large that this comes to more than MEMORY
NOBODY = 65534


def receive() -> tuple[list[str], int]:
    """The fields of a packet, and its size."""
    read = sys.stdin.buffer.read
    if len(head := read(LENGTH.size)) < LENGTH.size:
        sys.exit()
    size = left = LENGTH.unpack(head)[0]
    fields = []
    while left > 0:
        (length,) = LENGTH.unpack(read(LENGTH.size))
        fields.append(read(length).decode(errors="surrogateescape"))
        left -= LENGTH.size + length
    return fields, size


def send(fields: list[bytes]) -> None:
    write = sys.stdout.buffer.write
    write(LENGTH.pack(sum(LENGTH.size + len(field) for field in fields)))
    for field in fields:
        write(LENGTH.pack(len(field)))
        write(field)
    sys.stdout.buffer.flush()


def load_modules() -> None:
    """Each module may import those before it."""
    fields, _ = receive()
    for name, source in zip(fields[::2], fields[1::2], strict=True):
        module = sys.modules[name] = types.ModuleType(name)
        exec(compile(source, name, "exec"), vars(module))


def confine() -> None:
    """From here on nothing can be opened, written to a file or started. Root could raise these
    limits again, so it becomes nobody. Where that is denied, so is raising a limit."""
    if os.geteuid() == 0:
        with contextlib.suppress(OSError):
            os.setuid(NOBODY)
    for kind in ("CORE", "FSIZE", "NPROC", "NOFILE"):
        resource.setrlimit(getattr(resource, f"RLIMIT_{kind}"), (0, 0))


def describe(failure: BaseException, memory: int) -> bytes:
    if isinstance(failure, MemoryError):
        return b"it takes more than %d MiB of memory" % (memory >> 20)
    if isinstance(failure, ModuleNotFoundError) and failure.name == "jinja2":
        return os.fsencode(
            f"it needs Jinja2, which {sys.executable} lacks; install python3-jinja2, "
            "or name another Python in MOE_SCHED_PYTHON"
        )
    line, trace = getattr(failure, "lineno", None), failure.__traceback__
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == "<template>" else line
        trace = trace.tb_next
    has_place = line and not getattr(failure, "is_refusal", False)
    message = f"line {line}: " * bool(has_place) + (str(failure)[:900] or type(failure).__name__)
    return message.encode(errors="replace")


class Worker:
    def __init__(self) -> None:
        self.memory = MEMORY
        self.at_rest = 0  # bytes of address space that Python and its modules take

    def measure(self) -> None:
        with open("/proc/self/statm") as sizes:  # noqa: PTH123, since pathlib is slow to import
            self.at_rest = int(sizes.read().split()[0]) * resource.getpagesize()

    def allow_memory(self, memory: int | None) -> None:
        """None lifts the limit, as far as the parent's own goes."""
        most = resource.getrlimit(resource.RLIMIT_AS)[1]
        wanted = most if memory is None else self.at_rest + memory
        is_bound = most != resource.RLIM_INFINITY
        resource.setrlimit(resource.RLIMIT_AS, (min(wanted, most) if is_bound else wanted, most))
        self.memory = memory or self.memory

    def run(self, work: Callable[[list[str]], list[bytes]]) -> list[bytes]:
        """Has `work` take the next packet, within the limits."""
        fields, size = receive()
        self.allow_memory(max(MEMORY, MEMORY_A_BYTE * size))
        signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process, wherever it is
        try:
            return [b"", *work(fields)]
        except Exception as failure:
            return [describe(failure, self.memory)]
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self.allow_memory(None)


def give_up(reason: bytes) -> None:
    """The parent reads nothing before it has sent the vocabulary."""
    receive()
    send([reason])
    sys.exit()


def main() -> None:
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    worker = Worker()
    try:
        load_modules()
        worker.measure()
        confine()
    except Exception as failure:
        receive()
        give_up(describe(failure, MEMORY))
    from render import Renderer

    renderer = Renderer(OUTPUT)
    if reason := worker.run(renderer.compile)[0]:
        give_up(reason)
    send(worker.run(renderer.learn_vocabulary))
    while True:
        send(worker.run(renderer.render))


main()
