"""Time each kernel of a model with timestamp queries, beside what the adapter can do at best."""

import argparse
from pathlib import Path

import pyweb
from pyweb.api.inspection import Inspector, Timeline, ceilings_of

from .options import add_session_arguments, feeds_for, files_read, open_session, positive
from .targets import check_target, write_target
from .text import SOFTWARE_NOTICE, printable, table

_HEADERS = ["", "kernel", "fuses", "up to", "ms", "of all", "GFLOP/s", "GB/s", "of ceiling"]


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    add = parser.add_argument
    add("--repeats", type=positive, default=3, help="timed runs (default: 3)")
    add("--top", type=positive, metavar="N", help="list only the slowest kernels")
    add("--trace", type=Path, metavar="FILE", help="also write a trace that Perfetto opens")


def execute(arguments: argparse.Namespace) -> None:
    session, timeline = open_session(arguments), Timeline()
    if arguments.trace:
        check_target(arguments.trace, files_read(session, arguments))
    inspector, feeds = Inspector(session), feeds_for(session, arguments)
    costs = inspector.profile(feeds, repeats=arguments.repeats, timeline=timeline)
    if costs is None or not session.device:
        raise pyweb.DeviceError("the adapter gives no valid timestamps.")
    best, total = ceilings_of(session.device), sum(x.seconds for x in costs)
    slowest = sorted(enumerate(costs, 1), key=lambda entry: -entry[1].seconds)
    rows = [
        (
            number,
            x.kernel.name,
            " ".join(op_type for op_type, _ in x.kernel.nodes),
            x.kernel.nodes[-1][1] if x.kernel.nodes else "",
            f"{1e3 * x.seconds:.3f}",
            f"{x.seconds / (total or 1):.1%}",
            *(f"{count / (x.seconds or 1) / 1e9:.2f}" for count in (x.operations, x.bytes)),
            f"{best.share(x.seconds, x.operations, x.bytes):.0%}",
        )
        for number, x in slowest[: arguments.top]
    ]
    print(printable(f"On {session.device.name}, {len(costs)} kernels take {1e3 * total:.3f} ms."))
    print(
        f"Its ceilings are {best.operations / 1e9:.1f} GFLOP/s and {best.bytes / 1e9:.1f} GB/s.\n"
    )
    if rows:
        print(table(rows, _HEADERS, maxcolwidths=[4, 20, 30, 44]))
    if session.device.is_software:
        print(f"\n{SOFTWARE_NOTICE}")
    if arguments.trace:
        write_target(arguments.trace, timeline.text())
