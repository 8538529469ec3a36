"""No flag is dropped: one that is repeated is refused, and one with no effect gets a warning."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from streammetrics.cli.terminal import say

# Flags that mean something only beside another.
_NEEDS = {
    "--pos-label": "--score",
    "--logits": "--score",
    "--tz": "--time",
    "--scheme": "--task",
    "--if-unsure": "--fail-if-worse",
}
_WATCH_NEEDS = {
    "--time-format": "--time",
    "--host": "--port",
    **dict.fromkeys(("--max-wait", "--max-pending", "--correct-within", "--default-truth"), "--id"),
    **dict.fromkeys(
        ("--every", "--tz", "--min-drop", "--reference-until", "--judge-after"), "--history"
    ),
}


class Strict(TyperCommand):
    """A command that accounts for every flag that it is given."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, order = self.make_parser(ctx).parse_args(list(args))  # the parser uses up its list
        for option, times in Counter(order).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if times > 1 and not (option.multiple or is_switch):
                flag = "/".join([*option.opts, *option.secondary_opts])
                raise ValueError(f"{flag} is given {times} times, and takes one value. Keep one.")
        given = {option.opts[0] for option in order}
        needs = _NEEDS | (_WATCH_NEEDS if self.name == "watch" else {})
        for flag in sorted(given & needs.keys()):
            if needs[flag] not in given:
                say("Warning", f"{flag} has no effect without {needs[flag]}.")
        return super().parse_args(ctx, args)
