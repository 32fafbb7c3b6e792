"""Runs the real command on loopback, and sends it requests."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import time
from typing import NamedTuple

from tests.helpers import ROOT


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    log: object

    def send(self, body, kind="application/json", path="/translate", method="POST", **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, {"Content-Type": kind, **headers})
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def ask(self, q, **fields):
        return self.send(json.dumps({"q": q, "source": "en", "target": "de", **fields}))

    def since_start(self):
        return self.log.read_text().partition("Listening on")[2].partition("\n")[2]


@contextlib.contextmanager
def serving(folder, *flags, **environment):
    log, command = (
        folder / "log",
        [sys.executable, "-m", "transformer", "serve", "--port=0", *flags],
    )
    with log.open("w") as stream:
        environment = os.environ | {"JAX_LOG_COMPILES": "1"} | environment
        process = subprocess.Popen(command, stdout=stream, stderr=stream, cwd=ROOT, env=environment)
    try:
        while not (port := re.search(r"Listening on http://127.0.0.1:(\d+)", log.read_text())):
            assert process.poll() is None, log.read_text()[-3000:]
            time.sleep(0.1)
        yield Server(process, int(port[1]), log)
    finally:
        process.kill()
        process.wait()
