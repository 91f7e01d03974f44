"""onnxruntime's severities, over the logger "pyweb"."""

import logging
from dataclasses import dataclass

from pyweb.errors import InputError

VERBOSE, INFO, WARNING = 0, 1, 2
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)
_logger = logging.getLogger("pyweb")


def _level(severity: int) -> int:
    if severity not in range(len(_LEVELS)):
        raise InputError(f"{severity!r} is no severity. Use 0 (verbose) to 4 (fatal).")
    return _LEVELS[severity]


def set_default_logger_severity(severity: int) -> None:
    """Sets the least severity that is logged: 0 is verbose, 1 info, 2 warning, 3 error, 4 fatal."""
    _logger.setLevel(_level(severity))


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect."""


@dataclass(frozen=True)
class Log:
    """The log of a session or a run. With a `threshold` of -1, the logger's own level decides."""

    threshold: int = -1
    name: str = ""

    def __call__(self, severity: int, message: str, *args: object) -> None:
        level = _LEVELS[severity]
        least = _logger.getEffectiveLevel() if self.threshold < 0 else _level(self.threshold)
        if level < least:
            return
        text = (f"[{self.name}] " if self.name else "") + message % args
        record = _logger.makeRecord(_logger.name, level, "", 0, text, (), None)
        # Without handlers, logging would drop what is less than a warning.
        (_logger if _logger.hasHandlers() else logging.StreamHandler()).handle(record)
