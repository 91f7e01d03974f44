"""Show what a model becomes: what is fused, by which variant and why, and what slows it down."""

import argparse

import pyweb
from pyweb.api.inspection import Inspector

from .arrays import flattened
from .options import add_device_argument, add_session_arguments, feeds_for, open_session
from .text import counted, printable, table


def configure(parser: argparse.ArgumentParser) -> None:
    add_session_arguments(parser)
    add_device_argument(parser)
    parser.add_argument("--wgsl", type=int, metavar="N", help="print only the shader of dispatch N")


def execute(arguments: argparse.Namespace) -> None:
    session = open_session(arguments)
    feeds = feeds_for(session, arguments)
    found = Inspector(session).explain(feeds)
    if arguments.wgsl is not None:
        if not 1 <= arguments.wgsl <= len(found.kernels):
            raise pyweb.InputError(f"the model has dispatches 1 to {len(found.kernels)}.")
        print(found.kernels[arguments.wgsl - 1].wgsl)
        return
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in flattened(feeds).items())
    print(printable(f"On {session.device.name if session.device else 'the CPU'}, for {shapes}:"))
    print(
        f"{counted(found.model_nodes, 'node becomes', 'nodes become')}"
        f" {counted(len(found.kernels), 'dispatch', 'dispatches')} of"
        f" {counted(len({kernel.wgsl for kernel in found.kernels}), 'program')}, with"
        f" {found.weight_bytes / 1e6:.1f} MB of weights and at most"
        f" {found.live_bytes / 1e6:.1f} MB of live tensors.\n"
    )
    rows = [
        (
            number,
            x.name,
            " ".join(op_type for op_type, _ in x.nodes),
            x.nodes[-1][1] if x.nodes else "",
            x.reason,
        )
        for number, x in enumerate(found.kernels, 1)
    ]
    if rows:
        print(
            table(rows, ["", "kernel", "fuses", "up to", "why"], maxcolwidths=[4, 20, 36, 64, 32])
        )
    if found.readbacks:
        print("\n" + table(found.readbacks, ["waits for a readback", "of"]))
    if found.pins:
        print("\n" + table(found.pins, ["needs a new plan", "for each value of"]))
    if found.host_nodes:
        hosted = [(node.op_type, node.name, node.reason) for node in found.host_nodes]
        print("\n" + table(hosted, ["on the host", "node", "why"]))
    else:
        print("\nNo node runs on the host.")
