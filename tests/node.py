"""Runs JavaScript in Node, with Dawn's WebGPU. That is quicker than a browser."""

import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from subprocess import PIPE, Popen
from typing import TextIO

from tests.installing import ROOT

SCRIPT = (ROOT / "web/export/pyweb.js").as_uri()


@dataclass
class Node:
    requests: TextIO
    answers: TextIO

    def evaluate(self, function, argument=None):
        """Returns what the text of a function gives for an argument. Both travel as JSON."""
        print(json.dumps([function, argument]), file=self.requests, flush=True)
        answer = json.loads(self.answers.readline() or '{"error": "Node has ended"}')
        assert "error" not in answer, answer["error"]
        return answer["result"]


@contextmanager
def started_node():
    """Yields a `Node`, in which the global `pyweb` is an export's script."""
    reading, writing = os.pipe()  # a driver may print to the standard output
    command = ["node", ROOT / "tests/node.js", str(writing)]
    with (
        Popen(command, stdin=PIPE, text=True, pass_fds=[writing]) as process,
        open(reading, encoding="utf-8") as answers,
    ):
        os.close(writing)
        try:
            node = Node(process.stdin, answers)
            node.evaluate("async (url) => void (globalThis.pyweb = await import(url))", SCRIPT)
            yield node
        finally:
            process.kill()
