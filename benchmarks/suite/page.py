"""The suite's findings as sections of a Markdown page."""

import re
import textwrap
from pathlib import Path

from gpumosaic.bench.advice import size_text
from suite.part import Findings, Part

BEGIN, END = "<!-- figures -->", "<!-- /figures -->"
PLACES = {"cpu": "CPU: ", "gpu": "GPU: ", "host": ""}
VERDICTS = {True: "met", False: "**not met**", None: ""}
RATE_HEADER = ["", "Images/s (range)", "Cores", "Decodes per image", "Memory held", "Warm-up, images"]


def _table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False, break_long_words=False)


def section(part: Part, found: Findings, circumstances: str) -> str:
    """`circumstances` says what it ran on, or why it did not."""
    blocks = [f"### {PLACES[part.where]}{part.title}", _paragraph(part.run.__doc__)]
    if part.targets:
        results = found.results or [("not measured", None)] * len(part.targets)
        rows = [
            [*target, text, VERDICTS[met]] for target, (text, met) in zip(part.targets.items(), results, strict=True)
        ]
        blocks.append(_table([["Measure", "Target", "Result", ""], *rows]))
    if found.rates:
        rows = []
        for rate in found.rates:
            held = "" if rate.memory_held is None else size_text(rate.memory_held)
            figures = f"{rate.cores:.1f}", f"{rate.decodes_per_image:.2f}", held, f"{rate.warm_up_images:,}"
            rows.append([rate.name, str(rate), *figures])
        blocks.append(_table([RATE_HEADER, *rows]))
    if found.table:
        blocks.append(_table(found.table))
    return "\n\n".join([*blocks, _paragraph(circumstances)])


class Page:
    """What lies outside the marks is the author's and stays. So does a section until it is replaced."""

    def __init__(self, path: Path) -> None:
        text = path.read_text(encoding="utf-8") if path.exists() else "# Benchmarks\n"
        self._path, (self._before, _, rest) = path, text.partition(BEGIN)
        figures, closed, self._after = rest.partition(END)
        if rest and not closed:
            raise ValueError(f"{path} has {BEGIN} but no {END}.")
        pieces = re.split(r"<!-- ([\w-]+) -->", figures)
        self.sections = {name: body.strip() for name, body in zip(pieces[1::2], pieces[2::2], strict=True)}

    def save(self, order: list[str]) -> None:
        figures = "".join(f"<!-- {name} -->\n{self.sections[name]}\n\n" for name in order if name in self.sections)
        text = f"{self._before.rstrip()}\n\n{BEGIN}\n{figures}{END}{self._after.rstrip()}\n"
        self._path.write_text(text, encoding="utf-8")
