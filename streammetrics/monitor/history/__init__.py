"""The alarm that learns from history, for traffic with cycles and bursts.

`signals` defines losses that add up, and `readings` finds them in the counts of panes, which are
steps of time. From the panes of `training`, `learning` fits the `baseline` of their usual level and
variance. `drops` tests the latest panes against it, and `judge` runs those tests pane after pane.
`timeline` judges panes again when late rows change them, and `messages` tells only what is news.
`detector` holds the latest panes of `alarm`, the public class. `replay` runs the alarm over rows
that are already counted.
"""
