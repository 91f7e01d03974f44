"""Formats verdicts as a summary line, as an HTML matrix and as JUnit XML."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from xml.etree import ElementTree

from minijinja import Environment

from ..text import counted, printable
from .judge import Verdict

Results = Mapping[str, Sequence[Verdict]]  # by the title of a build, in the order of the cases

_JUNIT_TAGS = {"failed": "failure", "known exception": "skipped", "needs Python": "skipped"}


def summary(verdicts: Sequence[Verdict]) -> str:
    counts = Counter(verdict.status for verdict in verdicts)
    hosted = counts["passed on the host"]
    passed = f"{counts['passed'] + hosted} passed"
    if counts["needs Python"]:
        passed += f", {counts['needs Python']} not exported because they need Python"
    else:
        passed += f" ({hosted} of them with work on the host)"
    known = counted(counts["known exception"], "known exception")
    return f"{passed}, {known}, {counts['failed']} failed"


def matrix(names: Sequence[str], results: Results) -> str:
    """Returns an HTML page with a row for each case and a column for each build."""
    rows = [
        (name, all(cell.status.startswith("passed") for cell in cells), cells)
        for name, *cells in zip(names, *results.values(), strict=True)
    ]
    columns = [(title, summary(verdicts)) for title, verdicts in results.items()]
    made = time.strftime("%Y-%m-%d %H:%M %Z")
    source = files(__package__).joinpath("matrix.html").read_text("utf-8")
    return Environment().render_str(source, "matrix.html", rows=rows, columns=columns, made=made)


def junit(names: Sequence[str], results: Results) -> bytes:
    """Returns JUnit XML with a suite for each build. A known exception counts as skipped."""
    root = ElementTree.Element("testsuites")
    for title, verdicts in results.items():
        counts = Counter(verdict.status for verdict in verdicts)
        suite = ElementTree.SubElement(
            root,
            "testsuite",
            tests=str(len(names)),
            failures=str(counts["failed"]),
            skipped=str(counts["known exception"] + counts["needs Python"]),
            timestamp=time.strftime("%Y-%m-%dT%H:%M:%S"),
            name=title,
        )
        for name, verdict in zip(names, verdicts, strict=True):
            case = ElementTree.SubElement(suite, "testcase", classname=title, name=printable(name))
            if tag := _JUNIT_TAGS.get(verdict.status):
                ElementTree.SubElement(case, tag, message=printable(verdict.message))
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
