"""Reads RE2's regular expressions, which ONNX and onnxruntime use, with Python's `re`."""

import functools
import itertools
import re
import sys
import unicodedata
from dataclasses import dataclass

from pyweb.errors import UnsupportedError
from pyweb.ir.tensor import OperandError

_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_CATEGORY = re.compile(r"[LMNPSZC]|L[lmotu]|M[cen]|N[dlo]|P[cdefios]|S[ckmo]|Z[lps]|C[cfos]")
_ESCAPE = r"\\[pPx]\{[^}]*\}|\\[pP].|\\."
_IN_SET = re.compile(rf"\[:\^?[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_PIECE = re.compile(
    rf"\\Q.*?(?:\\E|\Z)|{_ESCAPE}|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^]\\])*\]|.", re.DOTALL
)


@functools.cache
def _category_ranges(name: str, *, negated: bool) -> str:
    """Returns the characters of a Unicode category, or all others, as the inside of a set."""
    if not _CATEGORY.fullmatch(name):
        raise UnsupportedError(f"the character class {name!r} is not supported")
    ranges = []
    for is_member, run in itertools.groupby(
        range(sys.maxunicode + 1), lambda code: unicodedata.category(chr(code)).startswith(name)
    ):
        if is_member != negated:
            codes = list(run)
            ranges.append(rf"\U{codes[0]:08x}-\U{codes[-1]:08x}")
    return "".join(ranges)


def _set_member(piece: str) -> str:
    """Returns Python's spelling of one piece between square brackets."""
    if piece.startswith("[:"):
        if piece[2:-2] not in _POSIX_CLASSES:
            raise UnsupportedError(f"the character class {piece!r} is not supported")
        return _POSIX_CLASSES[piece[2:-2]]
    if piece[:2] in (r"\p", r"\P"):
        name = piece[2:].strip("{}")
        return _category_ranges(name.lstrip("^"), negated=(piece[1] == "P") != (name[:1] == "^"))
    if piece.startswith(r"\x{"):
        return rf"\U{piece[3:-1]:0>8}"
    return re.escape(piece) if piece in ("[", "&", "|", "~") else piece


def _translated(piece: str, *, multiline: bool) -> str:
    """Returns Python's spelling of one character, escape, set or quotation."""
    if piece.startswith(r"\Q"):
        return re.escape(piece[2:].removesuffix(r"\E"))
    if piece.startswith("[") and len(piece) > 1:
        return f"[{''.join(map(_set_member, _IN_SET.findall(piece[1:-1])))}]"
    if piece.startswith((r"\p", r"\P", r"\x{")):
        return f"[{_set_member(piece)}]"
    if piece == r"\z" or (piece == "$" and not multiline):
        return r"\Z"  # Python's $ also matches before a last newline
    return piece


@dataclass(frozen=True)
class Pattern:
    """A compiled expression. As in RE2, `\\w`, `\\d`, `\\s` and `\\b` know only ASCII."""

    compiled: re.Pattern[str]
    # Whether it has alternatives. Without any, Python's first match is also the longest.
    has_choices: bool

    def longest(self, text: str, start: int) -> tuple[int, int] | None:
        """Returns the span of the leftmost match from `start` on, and of those the longest."""
        if not (found := self.compiled.search(text, start)):
            return None
        while self.has_choices and (left := len(text) - found.end()):
            ends_later = re.compile(f"{self.compiled.pattern}(?!(?s:.){{{left}}})", re.ASCII)
            if not (longer := ends_later.match(text, found.start())):
                break
            found = longer
        return found.span()


def compile_pattern(pattern: str) -> Pattern:
    leading = re.match(r"\(\?([ims]+)\)", pattern)
    flags = leading[1] if leading else ""
    pieces = _PIECE.findall(pattern, leading.end() if leading else 0)
    body = "".join(_translated(piece, multiline="m" in flags) for piece in pieces)
    try:
        re.compile(body)  # a stray bracket would otherwise close the group around it
        compiled = re.compile(f"(?{flags}:{body})", re.ASCII)
    except re.error as error:
        raise OperandError(f"the pattern {pattern!r} is not valid: {error.msg}") from None
    return Pattern(compiled, has_choices=not {"(", "|", "?"}.isdisjoint(pieces))
