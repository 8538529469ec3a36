"""The `streammetrics` command, which parses options and prints. The work is done below it."""

import atexit
import gc
import sys


def main() -> None:
    gc.set_threshold(50_000)  # imports and joins make many objects, and next to no cycles
    atexit.register(gc.freeze)  # or Python takes a third of a second to free Numba's objects
    from streammetrics.cli.app import build_app
    from streammetrics.cli.terminal import plain_messages

    with plain_messages():
        if sys.stdout is None:
            raise ValueError("Standard output is closed.")
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        build_app(sys.argv[1:])(prog_name="streammetrics")
