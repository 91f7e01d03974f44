"""Keeps the notices that drivers print during discovery out of the user's terminal."""

import contextlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator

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
            original = stack.enter_context(open(os.dup(2), "wb"))

            @stack.callback
            def restore() -> None:
                os.dup2(original.fileno(), 2)
                held.seek(0)
                original.write(_NOTICE.sub(b"", held.read()))

            os.dup2(held.fileno(), 2)
        yield
