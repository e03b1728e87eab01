"""The suite's findings as sections of a Markdown page."""

import re
import textwrap
from pathlib import Path

from gpumosaic.bench.advice import size_text
from suite.part import Findings, Part

BEGIN, END = "<!-- figures -->", "<!-- /figures -->"
HEADINGS = {"gpu": "On a GPU", "cpu": "On the CPU", "host": "On the host, for either"}
RATE_HEADER = ["", "Images/s (range)", "Cores busy", "Decodes per image", "Memory held"]


def _table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _paragraph(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 120, break_on_hyphens=False, break_long_words=False)


def heading(group: str, machine: str) -> str:
    return f"## {HEADINGS[group]}\n\n{_paragraph(machine)}"


def section(part: Part, found: Findings, circumstances: str) -> str:
    """`circumstances` says what it ran on."""
    blocks = [f"### {part.title}", _paragraph(part.run.__doc__)]
    if found.results:
        blocks.append(_table([["Measure", "Result"], *map(list, found.results.items())]))
    if found.rates:
        rows = []
        for rate in found.rates:
            held = size_text(rate.memory_held) if rate.memory_held else ""
            figures = f"{rate.cores:.1f}", f"{rate.decodes_per_image:.2f}", held
            rows.append([rate.name, str(rate), *figures])
        blocks.append(_table([RATE_HEADER, *rows]))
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
