"""Draw docs/speed.png from the results of `make bench`: python benchmarks/chart.py"""

import json
from pathlib import Path

from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
NO_PEER = ("discovering labels", "5,000 groups, beside none")

races = json.loads((ROOT / "build/bench.json").read_text())
races = sorted((r for r in races if r["name"] not in NO_PEER), key=lambda race: race["ratio"])
names, ratios = ([race[key] for race in races] for key in ("name", "ratio"))
_, ax = pyplot.subplots(figsize=(8, 0.24 * len(races) + 0.8), layout="constrained")
colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in ratios]
bars = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
ax.bar_label(
    bars,
    [f"{ratio:.3g}x" if ratio >= 1 else f"{ratio:.2g}x" for ratio in ratios],
    padding=3,
    size=8,
)
ax.set(xscale="log", xlim=(0.004, 3000), ylim=(-0.7, len(races) - 0.3))
ax.set_xticks([0.01, 0.1, 1, 10, 100, 1000], ["0.01x", "0.1x", "1x", "10x", "100x", "1000x"])
ax.set_xlabel("Speed relative to the fastest peer")
ax.tick_params(labelsize=8)
ax.spines[["top", "right"]].set_visible(False)
ax.figure.savefig(ROOT / "docs/speed.png", dpi=110)
