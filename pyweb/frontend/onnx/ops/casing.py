"""Changes the case of text by Unicode's rules, with those that it adds for some languages."""

import re
import unicodedata
from collections.abc import Iterable

_DOT_ABOVE = "\u0307"
_ABOVE = 230  # the combining class of marks above a letter
_TURKIC = ("tr", "az")
# The letters of the Latin, Greek and Cyrillic alphabets whose dot gives way to an accent.
_SOFT_DOTTED = "ij\u012f\u0249\u0268\u029d\u03f3\u0456\u0458\u1e2d\u1ecb"


def _language(locale: str) -> str:
    return re.split("[-_.@]", locale)[0].lower()


def _nearest(characters: Iterable[str]) -> str:
    """Returns the first character that is a base or a mark above one, or ""."""
    return next((x for x in characters if unicodedata.combining(x) in (0, _ABOVE)), "")


def _without_dots_after(letters: str, text: str) -> str:
    """Removes each combining dot that sits right on one of the letters."""
    return "".join(
        x
        for index, x in enumerate(text)
        if x != _DOT_ABOVE or _nearest(reversed(text[:index])) not in set(letters)
    )


def _turkic_lower(text: str) -> str:
    letters = [
        "\u0131" if x == "I" and _nearest(text[index + 1 :]) != _DOT_ABOVE else x
        for index, x in enumerate(text)
    ]
    return _without_dots_after("I", "".join(letters)).replace("\u0130", "i").lower()


def _lithuanian_lower(text: str) -> str:
    """Lowers text so that an i or a j keeps its dot beneath an accent."""
    text = re.sub("[\u00cc\u00cd\u0128]", lambda x: unicodedata.normalize("NFD", x[0]), text)
    letters = []
    for index, x in enumerate(text):
        following = _nearest(text[index + 1 :]) if x in "IJ\u012e" else ""
        letters.append(x + _DOT_ABOVE if following and unicodedata.combining(following) else x)
    return "".join(letters).lower()


def lower(text: str, *, locale: str) -> str:
    language = _language(locale)
    if language in _TURKIC:
        return _turkic_lower(text)
    return _lithuanian_lower(text) if language == "lt" else text.lower()


def upper(text: str, *, locale: str) -> str:
    language = _language(locale)
    if language in _TURKIC:
        return text.replace("i", "\u0130").upper()
    return (_without_dots_after(_SOFT_DOTTED, text) if language == "lt" else text).upper()
