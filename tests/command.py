"""The command, run as users run it."""

import os
import pty
import shlex
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAM = str(Path(sys.executable).with_name("streammetrics"))
# The command with a checkpoint after each turn.
EAGER = (
    sys.executable,
    "-c",
    "from streammetrics.io.checkpoint import Saver; from streammetrics.cli import main;"
    "Saver.save_if_due = Saver.save; main()",
)
_DOOMED = """
import itertools, signal
from streammetrics.cli import main
from streammetrics.io import blocks
from streammetrics.io import checkpoint
from streammetrics.watch.sources import follow

def save(saver, turns=itertools.count(1)):
    saver.save()
    if next(turns) == 10:
        signal.setitimer(signal.ITIMER_PROF, {delay})

if {gently}:
    signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGINT))
blocks.BLOCK_BYTES, follow._READ_BYTES, checkpoint.Saver.save_if_due = 1 << 12, 1 << 15, save
main()"""


def doomed(delay, gently=False):
    """The command, killed or given Ctrl-C at `delay` seconds of CPU time after a tenth short turn.

    On a busy machine, a signal from outside may come when the job is done.
    """
    return sys.executable, "-c", _DOOMED.format(delay=delay, gently=gently)


class Command:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, line, code=0, **options):
        command = [PROGRAM, *shlex.split(line)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    @contextmanager
    def start(self, line, program=(PROGRAM,), **options):
        with subprocess.Popen(
            [*program, *shlex.split(line)], cwd=self.folder, **options
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def on_terminal(self, line, stream):
        """All that the command writes to `stream`, which is a terminal."""
        ours, theirs = pty.openpty()
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "120", "LINES": "50"}
        streams = {"stdout": subprocess.DEVNULL, stream: theirs}
        with self.start(line, env=environment, **streams), os.fdopen(ours, "rb", 0) as screen:
            os.close(theirs)
            shown = b""
            with suppress(OSError):  # Linux's way to say that the other end has closed
                while more := screen.read(4096):
                    shown += more
        return shown.decode()


def eventually(check, seconds=60):
    """The first true result of `check`, which may fail until then."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while time.monotonic() < deadline:
        with suppress(OSError, LookupError):
            if result := check():
                return result
        time.sleep(pause)
        pause = min(1.2 * pause, 1)  # or asking would take the time of what is waited for
    raise AssertionError("it never happened")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
