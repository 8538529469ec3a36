"""Draw docs/speed.png from the tables of docs/performance.md: python benchmarks/chart.py"""

import re
from pathlib import Path

from matplotlib import pyplot

DOCS = Path(__file__).parents[1] / "docs"
RACE = re.compile(r"^\| (.+?) \|.*\| ([\d,.]+)x \|$", re.MULTILINE)

races = RACE.findall((DOCS / "performance.md").read_text().replace("`", ""))
races = sorted((float(ratio.replace(",", "")), name) for name, ratio in races)
ratios, names = zip(*races, strict=True)
_, ax = pyplot.subplots(figsize=(8, 0.24 * len(races) + 0.8), layout="constrained")
colours = ["#0072b2" if ratio >= 1 else "#d55e00" for ratio in ratios]
bars = ax.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
ax.bar_label(bars, [f"{ratio:,g}x" for ratio in ratios], padding=3, size=8)
ax.set(xscale="log", xlim=(0.003, 3000), ylim=(-0.7, len(races) - 0.3))
ax.set_xticks([0.01, 0.1, 1, 10, 100, 1000], ["0.01x", "0.1x", "1x", "10x", "100x", "1000x"])
ax.set_xlabel("Speed relative to the fastest peer")
ax.tick_params(labelsize=8)
ax.spines[["top", "right"]].set_visible(False)
ax.figure.savefig(DOCS / "speed.png", dpi=110)
