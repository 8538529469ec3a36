"""What has become of the lines that were read."""

from dataclasses import dataclass


@dataclass
class LineCounts:
    """`n_lines` is counted as lines come in, and each of them then goes to one of the other counts.

    Blank lines are in none. A correction counts once it has replaced a truth, whose line keeps its
    fate. A row that is too late for the window counts too.
    """

    n_lines: int = 0
    n_counted: int = 0  # in the figures, the estimates or the comparison with a challenger
    n_waiting: int = 0  # for a partner, or for the end of --max-wait
    n_set_aside: int = 0  # as malformed, filtered, duplicate or expired

    def refuse(self, n_lines: int) -> None:
        """Set aside lines that were taken to be counted."""
        self.n_counted -= n_lines
        self.n_set_aside += n_lines
