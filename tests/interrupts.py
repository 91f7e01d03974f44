"""Raises KeyboardInterrupt at a chosen line of a call, as Ctrl-C would."""

import dis
import linecache
import sys
import warnings
from pathlib import Path

import wgpu

import pyweb

PYWEB, WGPU = (str(Path(module.__file__).parent) for module in (pyweb, wgpu))


def _traced(call, folders, on_line):
    """Makes a call, and tells `on_line` of each line in the folders at which a signal can land."""

    def on_call(frame, event, argument):
        name = frame.f_code.co_filename
        if not name.startswith(folders) or _is_in_a_finalizer(frame):
            return None
        entered = set()

        def on_event(frame, event, argument):
            # Python handles no signal at a line that does nothing, such as `try:` or `break`, nor
            # between the end of a `with` block and its `__exit__`.
            if event == "line" and frame.f_code.co_code[frame.f_lasti] != dis.opmap["NOP"]:
                if linecache.getline(name, frame.f_lineno).lstrip().startswith("with "):
                    entered.symmetric_difference_update([frame.f_lineno])
                    if frame.f_lineno not in entered:
                        return on_event
                on_line(name, frame.f_lineno)
            return on_event

        return on_event

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        call()
    finally:
        sys.settrace(before)


def _is_in_a_finalizer(frame):
    while frame and frame.f_code.co_name != "__del__":
        frame = frame.f_back
    return frame is not None


def lines_of(call, folders=(PYWEB,)):
    """Returns the file and the number of each line that a call goes through, in order."""
    lines = []
    _traced(call, folders, lambda *line: lines.append(line))
    return lines


def interrupt(call, step, folders=(PYWEB,)):
    """Interrupts a call before one of its `lines_of`. Returns whether the call got that far."""
    left = step + 1

    def count(name, number):
        nonlocal left
        left -= 1
        if left == 0:
            raise KeyboardInterrupt

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        try:
            _traced(call, folders, count)
        except KeyboardInterrupt:
            return True
    return False
