"""A bar chart of rates."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpumosaic.bench.timing import Rate

OURS, OTHERS = "#1b6ca8", "#a3a9ae"
CLIPPED_BEYOND = 3  # times gpumosaic's best; a limit that far off would flatten every other bar
NO_MATPLOTLIB = "A chart needs Matplotlib: run `pip install matplotlib`."


def save_chart(panels: Mapping[str, Sequence[Rate]], caption: str, path: Path) -> None:
    """A panel for each title, with a bar for each median and whiskers for the range."""
    from matplotlib.figure import Figure

    heights = [len(rates) + 2 for rates in panels.values()]
    figure = Figure(figsize=(8, 0.5 + 0.32 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (title, rates) in zip(grid[:, 0], panels.items(), strict=True):
        ours = [rate for rate in rates if rate.name.startswith("gpumosaic")]
        cut = CLIPPED_BEYOND * max(rate.steady for rate in ours)
        end = 1.2 * max(max(rate.timings) for rate in rates if rate.steady <= cut)
        for place, rate in enumerate(rates):
            axes.barh(place, rate.steady, color=OURS if rate in ours else OTHERS)
            axes.plot([min(rate.timings), max(rate.timings)], [place] * 2, color="black", marker="|", linewidth=0.8)
            if rate.steady < end:
                axes.text(min(max(rate.timings), end), place, f"  {rate.steady:,.0f}", va="center")
            else:
                axes.text(end, place, f"{rate.steady:,.0f} \N{RIGHTWARDS ARROW} ", va="center", ha="right")
        axes.set_yticks(range(len(rates)), [rate.name for rate in rates])
        axes.set(xlim=(0, end), ylim=(len(rates) - 0.5, -0.5), xlabel="images/s")
        axes.set_title(title, loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(caption, fontsize=8, color="dimgrey")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
