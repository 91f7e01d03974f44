"""`StopFinder`: finds stop strings in a text that comes piece by piece."""

from collections.abc import Sequence


class StopFinder:
    """Finds stop strings. It holds back an end of the text that may be the start of one.

    Once one is found, `found` is that string, and `held` is the text from it on.
    """

    def __init__(self, stops: Sequence[str]) -> None:
        self.held, self._stops = "", stops
        self.found: str | None = None

    def add(self, piece: str) -> str:
        """Returns the text that is now known to come before any stop string."""
        text = self.held + piece
        if self.found is not None:
            cut = 0
        elif hits := [(text.index(x), x) for x in self._stops if x in text]:
            cut, self.found = min(hits)
        else:
            starts = (i for i in range(len(text)) if self._may_stop(text[i:]))
            cut = next(starts, len(text))
        self.held = text[cut:]
        return text[:cut]

    def rest(self) -> str:
        """Returns the text still held back when the input ends, unless a stop string was found."""
        return self.held if self.found is None else ""

    def _may_stop(self, end: str) -> bool:
        return any(stop.startswith(end) for stop in self._stops)
