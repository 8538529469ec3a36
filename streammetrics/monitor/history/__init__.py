"""The alarm that learns from history, for traffic with cycles and bursts.

`signals` turns the counts of a pane, which is one step of time, into losses that add up. `baseline`
learns their usual level and variance. `incidents` tests the latest panes against that baseline,
`detector` runs those tests whenever a pane closes, and `alarm` is the public class. `replay` runs
the alarm over rows that are already counted.
"""
