"""Draw speed.png, the README's chart, from the first table of performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).resolve().parent
ROW = re.compile(r"^\| ([^|]+) \| `\w+` \| ([^|]+) \| ([^|]+) \|$", re.MULTILINE)

rows = ROW.findall((HERE / "performance.md").read_text(encoding="utf-8"))
figure, ax = plt.subplots(figsize=(8, 0.24 * len(rows) + 0.9), layout="constrained")
for y, (_, _, figures) in enumerate(rows):
    ratios = [float(own.split()[-1]) for own in figures.split(", ")]
    ax.plot([min(ratios), max(ratios)], [y, y], color="tab:blue", alpha=0.3, linewidth=3)
    ax.plot(ratios, [y] * len(ratios), "o", color="tab:blue", markersize=5)
ax.axvline(1, color="black", linewidth=1)
ax.set_xscale("log")
ax.set_xticks(ticks := [1, 2, 5, 10, 20, 50, 100, 200], map(str, ticks))
ax.set_xlabel("Times as fast as the fastest peer, a dot for each size")
ax.set_yticks(range(len(rows)), [work for work, _, _ in rows])
ax.set_ylim(len(rows) - 0.5, -0.5)
peers = ax.secondary_yaxis("right")
peers.set_yticks(range(len(rows)), [names for _, names, _ in rows], color="dimgray", fontsize=8)
ax.grid(axis="x", alpha=0.3)
figure.savefig(HERE / "speed.png", dpi=100)
