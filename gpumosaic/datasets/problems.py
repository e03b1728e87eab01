"""What is wrong in a dataset, in words for its owner."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_CAUSES_IN_SUMMARY = 5
_NEXT_LINE = "\n  "
# Control characters, line separators, the marks that reorder text, and the surrogates that stand for stray bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """A name from a user's files, with escapes in place of what a terminal would obey or could not be sent."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_message(message: str) -> str:
    """As `printable`, for a message that may end in a summary, whose lines stay lines."""
    return _NEXT_LINE.join(map(printable, message.split(_NEXT_LINE)))


class DatasetWarning(UserWarning):
    """The dataset opened, but `Dataset.problems` is not empty."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One fault in one file. Faults of a kind share their `cause`; `detail` holds what is particular to this one."""

    path: str
    cause: str
    line: int | None = None
    remedy: str = ""
    detail: str = ""

    @property
    def place(self) -> str:
        """The file, with the line where there is one."""
        return self.path if self.line is None else f"{self.path}:{self.line}"

    def __str__(self) -> str:
        detail = f" ({self.detail})" if self.detail else ""
        return printable(f"{self.place}: {self.cause}{detail}. {self.remedy}".rstrip())


def group_by_cause(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    """The problems of each cause, the commonest cause first."""
    groups: dict[str, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(problem.cause, []).append(problem)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def summarise(problems: Iterable[Problem]) -> str:
    """An indented line for each of the commonest causes, with its count and an example. Each line starts with \\n."""
    groups = list(group_by_cause(problems).values())
    lines = [
        f"{_NEXT_LINE}{group[0]}" + (f" [and {len(group) - 1:,} more like it]" if len(group) > 1 else "")
        for group in groups[:_CAUSES_IN_SUMMARY]
    ]
    if others := sum(map(len, groups[_CAUSES_IN_SUMMARY:])):
        lines.append(f"{_NEXT_LINE}[and {others:,} with other causes]")
    return "".join(lines)


def quote(value: object, limit: int = 60) -> str:
    """A value from a user's file, short enough for a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."
