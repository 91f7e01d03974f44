"""Check every kernel that this adapter would use against NumPy, and print a report.

It needs no download. The exit status is 1 if a kernel is wrong.
"""

import argparse
import platform
import time
from collections.abc import Mapping, Sequence

from tqdm import tqdm

import pyweb
from pyweb.api.inspection import adapter_of, ceilings_of, features_of

from ..text import SOFTWARE_NOTICE, counted, printable, table
from .case import Case
from .examination import Examiner, Outcome
from .further_cases import further_cases
from .kernel_cases import kernel_cases
from .scalar_cases import scalar_cases

_FAULTS_A_CASE = 2  # that the report shows


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--adapter", metavar="TEXT", help="use the adapter whose name contains this text")
    add("--variants", default="", metavar="LIST", help="check what sessions with this setting use")
    add("--only", default="", metavar="TEXT", help="run the cases whose name contains this text")


def all_cases() -> list[Case]:
    return [*scalar_cases(), *kernel_cases(), *further_cases()]


def execute(arguments: argparse.Namespace) -> int:
    start = time.monotonic()
    cases = [x for x in all_cases() if arguments.only in x.name]
    if not cases:
        raise pyweb.InputError(f"no case is called {arguments.only!r}. Try a kernel, as in matmul.")
    entries = tuple(filter(None, map(str.strip, arguments.variants.split(","))))
    examiner = Examiner(pyweb.Device(arguments.adapter), entries)
    print(_system(examiner), end="\n\n", flush=True)  # a faulty driver may end the process
    by_variant = _examine(examiner, cases)
    rows = [_row(variant, outcomes) for variant, outcomes in sorted(by_variant.items())]
    print(table(rows, ["variant", "cases", "result"]), end="\n\n")
    failed = {name: [x for x in each if x.faults] for name, each in by_variant.items()}
    failed = {name: each for name, each in failed.items() if each}
    if failed:
        _report_faults(examiner, failed)
    ran = counted(sum(map(len, by_variant.values())), "case")
    verdict = f"{sum(map(len, failed.values()))} wrong" if failed else "none wrong"
    print(f"{ran} in {time.monotonic() - start:.0f} s, {verdict}.")
    if examiner.device.is_software:
        print(SOFTWARE_NOTICE)
    return int(bool(failed))


def _system(examiner: Examiner) -> str:
    device = examiner.device
    adapter = adapter_of(device)
    facts = {
        "pyweb": pyweb.get_build_info(),
        "system": platform.platform(),
        "library": f"{adapter.library}, on {adapter.backend}",
        "adapter": f"{adapter.name}, {'software' if adapter.is_software else 'hardware'}",
        "driver": adapter.driver or "unknown",
        "features": ", ".join(sorted(features_of(device))) or "none",
        "variants": ", ".join(examiner.entries) or "the default",
        "ceilings": _ceilings(device),
    }
    return table(facts.items(), [], tablefmt="plain")


def _ceilings(device: pyweb.Device) -> str:
    try:
        best = ceilings_of(device)
    except pyweb.DeviceError as error:
        return f"not measured: {error}"
    return f"{best.operations / 1e9:,.1f} GFLOP/s in float32, {best.bytes / 1e9:,.1f} GB/s"


def _examine(examiner: Examiner, cases: Sequence[Case]) -> dict[str, list[Outcome]]:
    """Returns each variant's outcomes. One that the adapter would not use has none."""
    by_variant: dict[str, list[Outcome]] = {case.kernel: [] for case in cases}
    with tqdm(cases, unit="case", leave=False, disable=None) as progress:
        for case in progress:
            progress.set_postfix_str(case.name)
            if outcome := examiner.examine(case):
                by_variant[case.kernel].append(outcome)
    return by_variant


def _row(variant: str, outcomes: Sequence[Outcome]) -> tuple[str, int, str]:
    wrong = sum(bool(x.faults) for x in outcomes)
    result = f"WRONG in {wrong}" if wrong else "right" if outcomes else "not used here"
    return variant, len(outcomes), result


def _report_faults(examiner: Examiner, failed: Mapping[str, Sequence[Outcome]]) -> None:
    """Prints what is wrong, and a setting under which the same cases were then right."""
    given = examiner.entries
    # One wrong kernel also spoils the cases of others that use it, so the simplest go first.
    for variant in sorted(failed, key=lambda name: min(len(set(x.kernels)) for x in failed[name])):
        print(f"{variant} is wrong:")
        for outcome in failed[variant]:
            for fault in outcome.faults[:_FAULTS_A_CASE]:
                print(printable(f"  {outcome.case.about}: {fault}"))
        remedy = examiner.remedy(failed[variant])
        if remedy is None:
            print(
                "  No other variant avoids it. Try a newer driver, or the other library"
                ' (PYWEB_BACKEND=wgpu or dawn). Sessions with device="cpu" use no kernel.\n'
            )
            continue
        examiner = examiner.with_entries(remedy)
        print(f"  These cases are right with the variants: {', '.join(examiner.entries)}\n")
    if examiner.entries != given:
        setting = ", ".join(examiner.entries)
        print(f'To use those, give commands --variants "{setting}", and sessions this option:')
        print(f'  options.add_session_config_entry("pyweb.variants", "{setting}")')
        print(f'To check that setting as a whole: pyweb doctor --variants "{setting}"\n')
