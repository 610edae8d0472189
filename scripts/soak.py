#!/usr/bin/env python3
"""Serves a model to many clients while its workers are killed and frozen, and fails on a wrong answer or a leak.

Usage: scripts/soak.py MODEL [options] [-- flags of `tandem serve`]

Each question is first put to the undisturbed server. Then clients come in waves: they stream, wait for whole replies,
read slowly, send costly schemas or hang up. A wave meets one fault at most, since a request that meets two may be
blamed for them. Between waves the server must hold no request or page, no more descriptors than at first, and no
process but its ranks. At the end the weights are replaced under a second server, which must refuse to recover with
them. That happens to links in a temporary folder, never to MODEL itself.

TANDEM_LAUNCH replaces the launch command. It needs the packages requests and psutil.
"""

import argparse
import collections
import contextlib
import itertools
import json
import os
import random
import re
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil
import requests

LAUNCH = shlex.split(os.environ.get("TANDEM_LAUNCH", "")) or [str(Path(__file__).with_name("launch-tp2.sh"))]
# So few pages that the running requests must swap, and the cache must evict.
FLAGS = shlex.split("--no-thinking --presence-penalty 0 --max-context 1024 --kv-capacity 1536 --host-kv-mib 32")
PATIENCE_SECONDS = 300
QUESTIONS = 24
# A recovery reads the reply so far as a prompt, which rounds differently. So texts are compared up to the first token
# that won by less than this, in nats.
NEAR_TIE = 0.2
MEMORY_GROWTH_MIB = 16
# Threads and caches are still filling during the first waves.
WAVES_TO_JUDGE_GROWTH = 20
CHAT = "/v1/chat/completions"
# Each with a test of a finished reply's value.
COSTLY_SCHEMAS: list[tuple[dict[str, Any], Callable[[Any], object]]] = [
    ({"type": "string", "pattern": r"^(.*\n?){1,100}$"}, lambda text: text.count("\n") <= 100),
    ({"type": "string", "pattern": r"^(?:\w+\s*){1,50}$"}, lambda text: re.fullmatch(r"\w[\w\s]*", text)),
    ({"anyOf": [{"type": "string", "maxLength": most} for most in range(400)]}, lambda text: len(text) < 400),
    (
        {"type": "object", "properties": {f"p{i}": {"type": "string"} for i in range(500)}, "maxProperties": 250},
        lambda members: len(members) <= 250,
    ),
]
# It takes the compiler's whole budget.
ENDLESS_SCHEMA = {"type": "string", "pattern": "^(?!.*a.{40}$)"}


class SoakError(Exception):
    pass


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SoakError(problem)


def eventually(condition: Callable[[], bool], problem: str, seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        require(time.monotonic() < deadline, problem)
        time.sleep(0.05)


def format_of(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def own_mib(process: psutil.Process) -> float:
    """Without the pages of files, which the kernel takes and gives back as it likes."""
    memory = process.memory_full_info()
    return float(memory.rss - memory.shared + memory.swap) / 2**20


class Server:
    def __init__(self, arguments: list[str], log: IO[bytes]) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        command = [*LAUNCH, *arguments, "--port", str(port), "--worker-metrics-port", "0"]
        self.process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def get(self, route: str) -> requests.Response:
        return requests.get(self.url + route, timeout=PATIENCE_SECONDS)

    def post(self, route: str, body: dict[str, Any]) -> requests.Response:
        response = requests.post(self.url + route, json=body, stream=True, timeout=PATIENCE_SECONDS)
        if not response.ok:
            raise SoakError(f"{route} answered {response.status_code}: {response.text}")
        return response

    def is_healthy(self) -> bool:
        require(self.process.poll() is None, f"the server exited with {self.process.returncode}")
        with contextlib.suppress(requests.ConnectionError):
            return bool(self.get("/health").ok)
        return False

    def workers(self) -> list[int]:
        return [worker["pid"] for worker in self.get("/status").json()["workers"]]

    def metrics(self, *names: str) -> list[float]:
        values = dict(line.rsplit(" ", 1) for line in self.get("/metrics").text.splitlines())
        return [float(values[name]) for name in names]


@dataclass
class Question:
    system: str
    text: str
    max_tokens: int
    answer: str = ""
    answer_tokens: int = 0
    certain: str = ""  # The start of the answer, up to the first near tie.

    def chat_body(self, **fields: Any) -> dict[str, Any]:
        messages = [{"role": "system", "content": self.system}, {"role": "user", "content": self.text}]
        return {"messages": messages, "max_tokens": self.max_tokens, "temperature": 0, **fields}

    def learn_answer(self, server: Server) -> None:
        reply = server.post(CHAT, self.chat_body(logprobs=True, top_logprobs=2)).json()
        choice = reply["choices"][0]
        self.answer, self.answer_tokens = choice["message"]["content"], reply["usage"]["completion_tokens"]
        tokens = choice["logprobs"]["content"]
        margins = [token["top_logprobs"][0]["logprob"] - token["top_logprobs"][1]["logprob"] for token in tokens]
        clear = len(list(itertools.takewhile(lambda margin: margin >= NEAR_TIE, margins)))
        start = b"".join(bytes(token["bytes"]) for token in tokens[:clear]).decode(errors="ignore")
        self.certain = self.answer if clear == len(tokens) else start.strip()

    def judge(self, text: str, tokens: int) -> str:
        if (text, tokens) == (self.answer, self.answer_tokens):
            return "exact answers"
        parted_at_tie = self.certain != self.answer and text.startswith(self.certain)
        require(parted_at_tie, f"{self.text!r} got {text!r} ({tokens} tokens), not {self.answer!r}")
        return "answers that parted after a near tie"


def make_questions(chance: random.Random) -> list[Question]:
    systems = ["You are a helpful assistant." + " Be exact." * length for length in (0, 12, 40)]
    firsts = chance.choices(range(1, 30), k=QUESTIONS)
    return [
        Question(
            chance.choice(systems), f"Count from {first} to {first + chance.randint(3, 25)}.", chance.randint(8, 120)
        )
        for first in firsts
    ]


class Wave:
    """One request from each client, and the fault that they meet."""

    def __init__(self, server: Server, fault: Callable[[], None] | None, fault_at_event: int) -> None:
        self.server, self.fault, self.events_left = server, fault, fault_at_event
        self.lock = threading.Lock()

    def strike(self, *, now: bool = False) -> None:
        with self.lock:
            self.events_left -= 1
            if self.fault and (now or self.events_left <= 0):
                self.fault()
                self.fault = None

    def events(self, route: str, body: dict[str, Any], pause: float = 0) -> Iterator[Any]:
        with self.server.post(route, body | {"stream": True}) as response:
            for line in response.iter_lines(chunk_size=None):
                if line.startswith(b"data: {"):
                    event = json.loads(line[6:])
                    require("error" not in event, f"a stream failed: {event}")
                    self.strike()
                    yield event
                    time.sleep(pause)

    def whole(self, question: Question) -> str:
        reply = self.server.post(CHAT, question.chat_body()).json()
        return question.judge(reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"])

    def stream(self, question: Question, pause: float = 0) -> str:
        events = list(self.events(CHAT, question.chat_body(stream_options={"include_usage": True}), pause))
        text = "".join(choice["delta"].get("content") or "" for event in events for choice in event["choices"])
        require(bool(events[-1].get("usage")), f"a stream ended early, after {text!r}")
        return question.judge(text, events[-1]["usage"]["completion_tokens"])

    def slow_stream(self, question: Question) -> str:
        return self.stream(question, pause=0.01)

    def messages_stream(self, question: Question) -> str:
        body = question.chat_body(model="any", system=question.system)
        events = list(self.events("/v1/messages", body | {"messages": body["messages"][1:]}))
        text = "".join(event["delta"].get("text", "") for event in events if "delta" in event)
        require(events[-1]["type"] == "message_stop", f"a stream ended early, after {text!r}")
        return question.judge(text, events[-2]["usage"]["output_tokens"])

    def hang_up_in_stream(self, question: Question) -> str:
        body = question.chat_body(max_tokens=400, ignore_eos=True)
        list(itertools.islice(self.events(CHAT, body), 1 + question.max_tokens // 20))
        return "hang-ups"

    def hang_up_waiting(self, question: Question, **fields: Any) -> str:
        body = question.chat_body(max_tokens=400, ignore_eos=True, **fields)
        with contextlib.suppress(requests.ReadTimeout):
            requests.post(self.server.url + CHAT, json=body, timeout=(PATIENCE_SECONDS, question.max_tokens / 1000))
        return "hang-ups"

    def costly_schema(self, question: Question) -> str:
        schema, fits = COSTLY_SCHEMAS[question.max_tokens % len(COSTLY_SCHEMAS)]
        body = question.chat_body(max_tokens=24, response_format=format_of(schema))
        choice = self.server.post(CHAT, body).json()["choices"][0]
        text = choice["message"]["content"]
        require(text[:1] in ('"', "{"), f"{text!r} does not begin as its schema says")
        require(choice["finish_reason"] == "length" or bool(fits(json.loads(text))), f"{text!r} breaks its schema")
        return "costly schemas"

    def abandon_schema(self, question: Question) -> str:
        schemas = [ENDLESS_SCHEMA, *(schema for schema, _ in COSTLY_SCHEMAS)]
        self.hang_up_waiting(question, response_format=format_of(schemas[question.max_tokens % len(schemas)]))
        return "abandoned schemas"

    def run(self, questions: list[Question], chance: random.Random) -> list[str]:
        habits: list[Callable[[Question], str]] = [self.whole, self.stream, self.slow_stream, self.messages_stream]
        habits += [self.stream, self.whole, self.hang_up_in_stream, self.hang_up_waiting]
        habits += [self.costly_schema, self.abandon_schema]
        with ThreadPoolExecutor(len(questions)) as clients:
            futures = [clients.submit(chance.choice(habits), question) for question in questions]
        outcomes = [future.result() for future in futures]
        self.strike(now=True)
        return outcomes


class Soak:
    def __init__(self, server: Server, options: argparse.Namespace) -> None:
        self.server, self.options = server, options
        self.chance = random.Random(options.seed)
        self.questions = make_questions(self.chance)
        self.counts: collections.Counter[str] = collections.Counter()
        self.faults = 0
        self.descriptors: list[int] = []
        self.coordinator_mib: list[float] = []
        self.worker_mib: list[float] = []

    def run(self) -> None:
        for question in self.questions:
            question.learn_answer(self.server)
        self.run_wave(with_fault=False)
        start, seconds, faults = time.monotonic(), self.options.seconds, self.options.faults
        while (elapsed := time.monotonic() - start) < seconds or self.faults < faults:
            require(elapsed < 2 * seconds + PATIENCE_SECONDS, f"there was time for only {self.faults} faults")
            self.run_wave(with_fault=self.faults < faults and self.faults <= faults * elapsed / seconds)
            busy = time.monotonic() - start - elapsed
            if self.faults > faults * (elapsed + busy) / seconds:
                time.sleep(min(busy * (1 / self.options.duty - 1), seconds / max(faults, 1)))
        self.run_wave(with_fault=False)
        self.counts["seconds"] = round(time.monotonic() - start)

    def run_wave(self, *, with_fault: bool) -> None:
        workers = self.server.workers()
        victim, blow = self.chance.choice(workers), self.chance.choice([signal.SIGKILL, signal.SIGSTOP])
        clients = self.options.clients
        wave = Wave(
            self.server, (lambda: os.kill(victim, blow)) if with_fault else None, self.chance.randint(1, 4 * clients)
        )
        self.counts.update(wave.run(self.chance.choices(self.questions, k=clients), self.chance))
        self.counts["waves"] += 1
        if with_fault:
            self.faults += 1
            self.counts["workers killed" if blow == signal.SIGKILL else "workers frozen"] += 1
            eventually(lambda: not any(map(psutil.pid_exists, workers)), "old workers are left", PATIENCE_SECONDS)
            eventually(self.server.is_healthy, "the server did not recover", PATIENCE_SECONDS)
        self.check_rest()

    def check_rest(self) -> None:
        server, process = self.server, self.server.process
        gauges = "tandem_requests_running", "tandem_requests_waiting", "tandem_kv_usage_ratio"
        eventually(lambda: not any(server.metrics(*gauges)), "a request or a page is still held")
        eventually(lambda: not any(c.raddr for c in process.net_connections("tcp")), "a connection is still open")
        self.descriptors.append(process.num_fds())
        require(self.descriptors[-1] <= self.descriptors[0], f"descriptors leak: {self.descriptors}")
        children = process.children(recursive=True)
        require({child.pid for child in children} == set(server.workers()), f"there are stray processes: {children}")
        self.coordinator_mib.append(own_mib(process))
        self.worker_mib.append(max(map(own_mib, children)))

    def report(self) -> None:
        restarts, failed = self.server.metrics(
            "tandem_worker_restarts_total", 'tandem_requests_total{outcome="failed"}'
        )
        for name, count in sorted(self.counts.items()):
            print(f"{count:8} {name}")
        print(f"{restarts:8.0f} restarts\n{failed:8.0f} failed requests")
        print(f"Descriptors at rest: {min(self.descriptors)} to {max(self.descriptors)}")
        require(failed == 0, "requests failed")
        require(restarts >= self.faults, "some faults went unnoticed")
        for name, samples in ("coordinator", self.coordinator_mib), ("largest worker", self.worker_mib):
            bounds = [len(samples) * quarter // 4 for quarter in range(5)]
            quarters = [statistics.median(samples[a : max(b, a + 1)]) for a, b in itertools.pairwise(bounds)]
            print(f"Private MiB of the {name}, by quarter of the run:", *(f"{mib:.1f}" for mib in quarters))
            if len(samples) >= WAVES_TO_JUDGE_GROWTH:
                require(quarters[3] - quarters[1] < MEMORY_GROWTH_MIB, f"the {name} grows")
        if len(self.worker_mib) < WAVES_TO_JUDGE_GROWTH:
            print("The run was too short to judge growth.")


def link_model(model: Path, folder: Path) -> tuple[Path, Path]:
    """Fills `folder` with links to the model and what lies beside it. Returns the model there, and its weights."""
    for path in (model if model.is_dir() else model.parent).iterdir():
        (folder / path.name).symlink_to(path.resolve())
    if not model.is_dir():
        return folder / model.name, folder / model.name
    return folder, max(folder.iterdir(), key=lambda path: path.stat().st_size)


def replace_weights(path: Path) -> None:
    """With a sparse file of the same size and beginning, as a download that is under way leaves."""
    size, other = path.stat().st_size, path.with_name("other-weights")
    with path.open("rb") as source, other.open("wb") as target:
        target.write(source.read(min(size // 2, 64 << 20)))
        target.truncate(size)
    other.replace(path)


def check_replaced_model(server: Server, weights: Path, questions: list[Question], chance: random.Random) -> None:
    """The loaded weights serve on. After a fault, the server ends rather than let a stream go on with the others."""
    replace_weights(weights)
    Wave(server, None, 0).run(questions, chance)
    workers = server.workers()
    wave = Wave(server, lambda: os.kill(chance.choice(workers), signal.SIGKILL), 2)
    try:
        list(wave.events(CHAT, questions[0].chat_body(max_tokens=800, ignore_eos=True)))
    except SoakError as error:
        require("has changed" in str(error), f"a replaced model was not named: {error}")
    else:
        raise SoakError("a stream went on after its model was replaced")
    require(server.process.wait(PATIENCE_SECONDS) == 1, "the server did not end over its replaced model")
    require(not any(map(psutil.pid_exists, workers)), "workers outlived the server")
    print("A replaced model was refused.")


@contextlib.contextmanager
def serving(arguments: list[str], log: IO[bytes]) -> Iterator[Server]:
    server = Server(arguments, log)
    try:
        eventually(server.is_healthy, "the server did not start", 10 * PATIENCE_SECONDS)
        yield server
    finally:
        if server.process.poll() is None:
            server.process.kill()


def run(options: argparse.Namespace, flags: list[str], log: IO[bytes]) -> None:
    flags = [*FLAGS, "--step-timeout-ms", options.step_timeout_ms, *flags]
    with serving([options.model, *flags], log) as server:
        soak = Soak(server, options)
        soak.run()
        soak.report()
        workers = server.workers()
        server.process.terminate()
        require(server.process.wait(PATIENCE_SECONDS) == 0, "the server did not stop cleanly")
        require(not any(map(psutil.pid_exists, workers)), "workers outlived the server")
    if not Path(options.model).exists():
        print("Skipped replacing the model, since MODEL is not a file or a folder.")
        return
    with tempfile.TemporaryDirectory(prefix="tandem-soak-") as folder:
        model, weights = link_model(Path(options.model), Path(folder))
        with serving([str(model), *flags], log) as server:
            check_replaced_model(server, weights, soak.questions[: options.clients], soak.chance)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=1200, help="the least that it runs [1200]")
    parser.add_argument("--clients", type=int, default=32, help="in each wave [32]")
    parser.add_argument("--faults", type=int, default=50, help="kills and freezes, spread over the time [50]")
    parser.add_argument("--duty", type=float, default=1, help="share of the time that has clients [1]")
    parser.add_argument("--step-timeout-ms", default="5000", help="until a frozen worker is noticed [5000]")
    parser.add_argument("--seed", type=int, default=0)
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split])
    if not (options.seconds > 0 and 0 < options.duty <= 1 and 0 < options.clients <= 64 and options.faults >= 0):
        parser.error("--seconds must be positive, --duty up to 1, --clients from 1 to 64, and --faults 0 or more")
    return options, words[split + 1 :]


def main() -> int:
    options, flags = parse_arguments()
    with tempfile.NamedTemporaryFile(prefix="tandem-soak-", suffix=".log", delete=False) as log:
        try:
            run(options, flags, log)
        except (SoakError, requests.RequestException) as error:
            print(f"Failed: {error}\nThe server's log is {log.name}", file=sys.stderr)
            return 1
    Path(log.name).unlink()
    print("Passed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
