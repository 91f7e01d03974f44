"""Keeps the notices that drivers print during discovery out of the user's terminal."""

import contextlib
import re
import tempfile
import threading
from collections.abc import Iterator
from typing import IO

from pyweb._stderr import standard_error_into

# Mesa looks for a display, which pyweb does not need. Dawn describes each adapter that it skips.
_NOTICE = re.compile(
    rb"^(error: XDG_RUNTIME_DIR .*\n|Warning: .*\n(( - While |    at ).*\n)*\n?)", re.MULTILINE
)
_lock = threading.Lock()


@contextlib.contextmanager
def without_notices() -> Iterator[None]:
    """Holds standard error back during a block, and then writes all but the drivers' notices."""
    with _lock, contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # there is no standard error, or no room for a file
            held = stack.enter_context(tempfile.TemporaryFile())
            stack.callback(_write_all_but_notices, held)
            stack.enter_context(standard_error_into(held))
        yield


def _write_all_but_notices(held: IO[bytes]) -> None:
    held.seek(0)
    if rest := _NOTICE.sub(b"", held.read()):
        with open(2, "wb", closefd=False) as standard_error:
            standard_error.write(rest)
