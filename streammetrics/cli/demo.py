"""`streammetrics demo`"""

import shlex
import shutil
import sys
from typing import Annotated, ClassVar

from streammetrics.io.options import Flag, options_class

_BATCH_ROWS = 500

# Pipes need no file, so these work in any folder and overwrite nothing.
_NEXT_STEPS = {
    "Break the report down by a column, and list the worst confusions": (
        "report - --by camera --confused 3"
    ),
    "Ask whether the model beats a simpler one": "compare - --pred baseline --against y_pred",
    "Gate a release, as CI would: the exit code is 1 below the bound": (
        "report - --fail-under macro-f1=0.75"
    ),
}


@options_class
class DemoOptions:
    """What `demo` prints."""

    section: ClassVar[str] = "Output"

    csv: Annotated[
        bool, Flag(None, "Print the demo's rows as CSV instead, to try other commands on them.")
    ] = False


def demo(options: DemoOptions) -> None:
    """Show batches, a merge and a report, with no data of your own.

    \b
    Examples:
      # The tour
      streammetrics demo
      # The same rows, as the input of another command
      streammetrics demo --csv | streammetrics report - --by camera

    The rows are synthetic, and a small classifier is trained on the spot to predict them. The demo
    needs no network, and writes no file in the current folder.
    """
    from streammetrics.cli.demo_data import simulate_predictions

    columns = simulate_predictions()
    if options.csv:
        for row in [list(columns), *zip(*columns.values(), strict=True)]:
            print(*row, sep=",")
    else:
        _show_tour(columns["y_true"], columns["y_pred"])
        _show_next_steps()


def _show_tour(y_true: list[str], y_pred: list[str]) -> None:
    from streammetrics.accumulators.single import Accumulator

    print(
        f"The data is synthetic: {len(y_true):,} random points in three classes, which we call\n"
        "cat, dog and fox. A nearest-centroid classifier, trained just now on other\n"
        "points, predicts the class of each.\n\n"
        "1. Two workers count their own batches. Each keeps only counts, and no rows.\n\n"
        "     worker = Accumulator()\n"
        "     worker.update(y_true, y_pred)\n"
    )
    workers = {"a": Accumulator(), "b": Accumulator()}
    for start in range(0, len(y_true), _BATCH_ROWS):
        name = "a" if start < len(y_true) / 2 else "b"
        batch = slice(start, start + _BATCH_ROWS)
        worker = workers[name].update(y_true[batch], y_pred[batch])
        print(f"   Worker {name}: {_describe(worker.n_samples, worker.accuracy())} so far")

    total = workers["a"] + workers["b"]
    at_once = Accumulator().update(y_true, y_pred)
    print(
        "\n2. Merging adds up the counts, so how the rows were split changes nothing.\n\n"
        "     total = a + b\n\n"
        f"   Merged:           {_describe(total.n_samples, total.accuracy())}\n"
        f"   All rows at once: {_describe(at_once.n_samples, at_once.accuracy())}\n\n"
        "3. The report comes from the merged counts.\n\n"
        "     print(total.report())\n"
    )
    print(total.report())


def _describe(n_rows: float, accuracy: float) -> str:
    return f"{n_rows:5,} rows, accuracy {accuracy:.4f}"


def _show_next_steps() -> None:
    # The program is not on the PATH if it was started from an environment that is not activated.
    is_on_path = shutil.which("streammetrics")
    program = "streammetrics" if is_on_path else f"{shlex.quote(sys.executable)} -m streammetrics"
    print("Try these next. They read the same rows.\n")
    for purpose, arguments in _NEXT_STEPS.items():
        print(f"  # {purpose}\n  {program} demo --csv | {program} {arguments}\n")
    print("For your own data, give report a file with the columns y_true and y_pred:\n")
    print(f"  {program} report --help")
