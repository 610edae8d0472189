"""Starts Tandem as a user does, and talks to it over loopback.

TANDEM_LAUNCH replaces the launch command, and TANDEM_FLAGS adds flags such as `--backend cuda --devices 0,0`.
"""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import requests

LAUNCH = shlex.split(os.environ.get("TANDEM_LAUNCH", "")) or [str(Path(__file__).parents[2] / "scripts/launch-tp2.sh")]
EXTRA_FLAGS = shlex.split(os.environ.get("TANDEM_FLAGS", ""))
PROGRAMS = Path(os.environ.get("TANDEM_BUILD_DIR", Path(__file__).parents[2] / "build")) / "bin"
TIMEOUT_SECONDS = 300

os.environ["TANDEM_CONFIG"] = os.devnull  # Not the user's own.


class Server:
    def __init__(self, port: int, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self.port, self.process, self._log = port, process, log
        self.url = f"http://127.0.0.1:{port}"

    def log(self) -> str:
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def get(self, route: str) -> Any:
        return self._json(requests.get(self.url + route, timeout=TIMEOUT_SECONDS))

    def post(self, route: str, **body: Any) -> Any:
        return self._json(requests.post(self.url + route, json=body, timeout=TIMEOUT_SECONDS))

    def stream(self, route: str, body: dict[str, Any]) -> Iterator[Any]:
        """Yields the choice of each event."""
        request = body | {"stream": True}
        with requests.post(self.url + route, json=request, stream=True, timeout=TIMEOUT_SECONDS) as response:
            assert response.ok, response.text
            for line in response.iter_lines(chunk_size=None):
                if line.startswith(b"data: {"):
                    yield json.loads(line[6:])["choices"][0]

    def metric(self, name: str, url: str = "") -> float:
        """`name` includes the labels. `url` is a worker's, or else the coordinator is asked."""
        lines = requests.get(url or self.url + "/metrics", timeout=TIMEOUT_SECONDS).text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name + " "))

    def is_healthy(self) -> bool:
        try:
            return bool(requests.get(self.url + "/health", timeout=10).ok)
        except requests.RequestException:
            return False

    @staticmethod
    def _json(response: requests.Response) -> Any:
        assert response.ok, response.text
        return response.json()


def eventually(condition: Callable[[], object], seconds: float = 60) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(20)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextlib.contextmanager
def serve(model: Path, *flags: object, launch: Sequence[object] = LAUNCH) -> Iterator[Server]:
    """Runs a server until the block ends, then prints its log for pytest to show beside a failure."""
    port = free_port()
    defaults = ["--port", port, "--worker-metrics-port", 0, "--max-context", 1024]
    command = [str(word) for word in (*launch, model, *defaults, *EXTRA_FLAGS, *flags)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            server, deadline = Server(port, process, log), time.monotonic() + TIMEOUT_SECONDS
            while not server.is_healthy():
                assert process.poll() is None, f"The server exited with {process.returncode}."
                assert time.monotonic() < deadline, "The server did not become healthy."
                time.sleep(0.05)
            yield server
        finally:
            _stop(process)
            log.seek(0)
            print(log.read().decode(errors="replace"))
