"""A model's text, and places in it."""

from typing import NamedTuple, TypeAlias

from bpdsl.errors import Location

Span: TypeAlias = tuple[int, int]  # offsets of the first character and past the last

_LONGEST_QUOTE = 60


class Source(NamedTuple):
    text: str
    file: str = "<string>"

    def locate(self, span: Span, after: tuple[int, int] = (0, 1)) -> Location:
        """`after` is an earlier offset and its line, from which lines are counted."""
        start, end = span
        first = self.text.rfind("\n", 0, start) + 1
        last = self.text.find("\n", start)
        line = self.text[first : last if last >= 0 else None].rstrip("\r")
        number = after[1] + self.text.count("\n", after[0], start)
        return Location(self.file, number, start - first + 1, line, end - start)

    def quote(self, span: Span) -> str:
        """The text of a span on one short line, for a message."""
        start, end = span
        words = " ".join(self.text[start : min(end, start + _LONGEST_QUOTE)].split())
        return words + "..." * (end - start > _LONGEST_QUOTE)
