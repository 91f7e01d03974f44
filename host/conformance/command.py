"""Run ONNX's node cases, or your own, natively or in browsers.

Exits with 1 if a case fails that is not a known exception.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from tqdm import tqdm

import pyweb

from ..browsers import blank_page, driver
from ..serve import serving
from ..site.runtime import write_runtime
from ..targets import check_target, write_target
from ..text import printable
from ..tools import needing
from . import reports
from .cases import Case, case_files, folder_cases, node_cases
from .judge import Runner, Verdict, verdicts
from .runners import InBrowser, exported_natively, natively


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="*", type=Path, help="ONNX test data, in place of the node cases")
    add(
        "--browser",
        action="append",
        default=[],
        metavar="PATH_OR_CHANNEL",
        help="a Chromium, a channel such as chrome-beta or msedge, or native; repeatable",
    )
    add("--export", action="store_true", help="export each case, and run that")
    add("-k", metavar="EXPR", help="select by name, as in pytest: 'conv and not integer'")
    add("--html", type=Path, default=Path("conformance.html"), metavar="FILE")
    add("--junit", type=Path, default=Path("conformance.xml"), metavar="FILE")


def _selected(cases: list[Case], text: str) -> list[Case]:
    """Returns the cases whose names match an expression in the syntax of pytest's -k."""
    with needing("browser"):
        from _pytest.mark.expression import Expression

    try:
        expression = Expression.compile(text)
    except SyntaxError as error:
        raise pyweb.InputError(f"-k {text!r} is no expression: {error.msg}.") from None

    def matches(case: Case) -> bool:
        return expression.evaluate(lambda word, /, **_: word.lower() in case.name.lower())

    return list(filter(matches, cases))


def _runners(names: Sequence[str], *, exports: bool) -> Iterator[tuple[str, Runner]]:
    """Yields a title and a runner for each --browser. Only one browser is open at a time."""
    if not names or "native" in names:
        yield f"native, {pyweb.Device().name}", exported_natively if exports else natively
    browsers = [name for name in dict.fromkeys(names) if name != "native"]
    if not browsers:
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder)) as site,
        driver() as playwright,
    ):
        if not exports:
            write_runtime(Path(folder, "runtime"))
        blank_page(Path(folder))
        for name in browsers:
            runner = InBrowser(playwright, name, site=site, folder=Path(folder), exports=exports)
            with closing(runner):
                yield runner.title(), runner


def _judged(cases: Sequence[Case], runner: Runner, *, title: str) -> list[Verdict]:
    """Returns a runner's verdicts, and prints its failures and a summary."""
    pending, found = zip(cases, verdicts(cases, runner), strict=True), []
    for case, verdict in tqdm(pending, desc=title, total=len(cases), leave=False, disable=None):
        found.append(verdict)
        if verdict.status == "failed":
            tqdm.write(printable(f"FAILED {case.name}: {verdict.message}"))
    print(f"{title}: {reports.summary(found)}")
    return found


def execute(arguments: argparse.Namespace) -> int:
    if arguments.folders:
        cases = [case for root in arguments.folders for case in folder_cases(root.resolve())]
    else:
        cases = node_cases()
    for report in (arguments.html, arguments.junit):
        report.parent.mkdir(parents=True, exist_ok=True)
        check_target(report, (path for root in arguments.folders for path in case_files(root)))
    if arguments.k:
        cases = _selected(cases, arguments.k)
    if not cases:
        raise pyweb.InputError(f"-k {arguments.k!r} selects no case.")
    names = [case.name for case in cases]
    results = {}
    try:
        for title, runner in _runners(arguments.browser, exports=arguments.export):
            results[title] = _judged(cases, runner, title=title)
    finally:  # keep the others' results if one browser fails to start
        if results:
            write_target(arguments.html, reports.matrix(names, results))
            write_target(arguments.junit, reports.junit(names, results))
            print(printable(f"The report is {arguments.html}, and as JUnit {arguments.junit}."))
    return any(verdict.status == "failed" for found in results.values() for verdict in found)
