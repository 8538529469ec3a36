"""The alarm that learns from history, for traffic with cycles and bursts.

`signals` defines losses that add up, and `readings` finds them in the counts of panes, which are
steps of time. `learning` fits the `baseline` of their usual level and variance. `drops` tests the
latest panes against that baseline, and `judge` runs those tests on one pane after another.
`timeline` judges panes again when late rows change them, and `messages` tells only what is news.
`detector` holds the latest panes of `alarm`, the public class. `replay` runs the alarm over rows
that are already counted.
"""
