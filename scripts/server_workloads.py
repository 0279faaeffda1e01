"""Starts an OpenAI-compatible server, and times it from outside. compare_servers.py is the command."""

import json
import random
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

START_SECONDS = 600
REPLY_SECONDS = 3600
# Past the bytes and the control tokens that many vocabularies start with, and within even a miniature's.
PROMPT_TOKENS = range(256, 3500)
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ServerError(Exception):
    pass


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str = "tokens/s"
    lower_is_better: bool = False


@dataclass(frozen=True)
class Timing:
    sent: float
    first_text: float
    last_text: float


@dataclass
class Server:
    url: str
    process_id: int
    launched: float
    draw: random.Random

    def prompt(self, length: int) -> list[int]:
        return self.draw.choices(PROMPT_TOKENS, k=length)

    def is_healthy(self) -> bool:
        try:
            with LOOPBACK.open(f"{self.url}/health", timeout=5):
                return True
        except (OSError, HTTPException):
            return False

    def complete(self, prompt: list[int], tokens: int) -> Timing:
        # Greedy text from random weights loops, which would flatter caches and drafts.
        sampling = {"temperature": 1.0, "top_k": 40, "seed": sum(prompt), "ignore_eos": True}
        body = {"prompt": prompt, "max_tokens": tokens, "stream": True, "stream_options": {"include_usage": True}}
        request = urllib.request.Request(
            f"{self.url}/v1/completions", json.dumps(body | sampling).encode(), {"Content-Type": "application/json"}
        )
        arrivals: list[float] = []
        counts = None
        sent = time.perf_counter()
        try:
            with LOOPBACK.open(request, timeout=REPLY_SECONDS) as stream:
                for event in (json.loads(line.removeprefix(b"data:")) for line in stream if line[:7] == b"data: {"):
                    if "error" in event:
                        raise ServerError(f"a reply failed: {event['error']}")
                    if any(choice.get("text") for choice in event.get("choices", [])):
                        arrivals.append(time.perf_counter())
                    if usage := event.get("usage"):
                        counts = (usage["prompt_tokens"], usage["completion_tokens"])
        except urllib.error.HTTPError as error:
            raise ServerError(f"a request was refused: {error.read(500).decode(errors='replace')}") from error
        except (OSError, HTTPException) as error:
            raise ServerError(f"a reply broke off: {error}") from error
        # A server that cut the prompt or the reply would seem faster than it is.
        if counts != (len(prompt), tokens):
            raise ServerError(f"a prompt and a reply of {(len(prompt), tokens)} tokens were counted as {counts}")
        if not arrivals:
            raise ServerError("a reply had no text to time")
        return Timing(sent, arrivals[0], arrivals[-1])

    def rates(self, prompt_length: int, tokens: int) -> tuple[float, float]:
        """Of one request's prompt, and of its reply."""
        timing = self.complete(self.prompt(prompt_length), tokens)
        if timing.last_text == timing.first_text:
            raise ServerError("a reply came in one piece, so its rate is unknown")
        return prompt_length / (timing.first_text - timing.sent), (tokens - 1) / (timing.last_text - timing.first_text)

    def seconds_for_all(self, prompts: list[list[int]], tokens: int) -> float:
        with ThreadPoolExecutor(len(prompts)) as clients:
            timings = list(clients.map(self.complete, prompts, [tokens] * len(prompts)))
        return max(timing.last_text for timing in timings) - min(timing.sent for timing in timings)

    def peak_gibibytes(self) -> float:
        status = Path(f"/proc/{self.process_id}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 2**20


@contextmanager
def serving(command: str, model: Path, seed: int) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = [*shlex.split(command), "-m", str(model), "--port", str(port)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        launched = time.perf_counter()
        with subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                server = Server(f"http://127.0.0.1:{port}", process.pid, launched, random.Random(seed))
                while not server.is_healthy():
                    if process.poll() is not None or time.perf_counter() > launched + START_SECONDS:
                        log.seek(0)
                        raise ServerError(f"it did not start; its log ends:\n{log.read()[-1000:].strip()}")
                    time.sleep(0.02)
                yield server
            finally:
                process.kill()


def prefill(server: Server) -> list[float]:
    timing = server.complete(server.prompt(1024), 2)
    return [1024 / (timing.first_text - timing.sent)]


def decode(server: Server) -> list[float]:
    return [server.rates(16, 96)[1]]


def deep(server: Server) -> list[float]:
    return list(server.rates(8192, 48))


def batch(server: Server) -> list[float]:
    streams, tokens = 8, 48
    return [streams * tokens / server.seconds_for_all([server.prompt(4) for _ in range(streams)], tokens)]


def agents(server: Server) -> list[float]:
    """Conversations share a preamble. In each turn all of them drop the last reply, add to the prompt, and ask."""
    conversations, turns = [server.prompt(1024)] * 4, 3
    seconds = 0.0
    for _ in range(turns):
        conversations = [earlier + server.prompt(192) for earlier in conversations]
        seconds += server.seconds_for_all(conversations, 24)
    return [60 * turns * len(conversations) / seconds]


def footprint(server: Server) -> list[float]:
    first_token = server.complete(server.prompt(4), 2).first_text
    server.complete(server.prompt(256), 8)
    return [first_token - server.launched, server.peak_gibibytes()]


@dataclass(frozen=True)
class Workload:
    time: Callable[[Server], list[float]]
    measures: list[Measure]
    warm_up: bool = True

    def run(self, command: str, model: Path, seed: int) -> list[float]:
        """A value for each measure. The server is a new one, so that nothing is left in its caches."""
        with serving(command, model, seed) as server:
            if self.warm_up:  # It touches the experts, so that no page fault is timed.
                server.complete(server.prompt(128), 8)
            return self.time(server)


WORKLOADS = {
    "prefill": Workload(prefill, [Measure("prefill 1k")]),
    "decode": Workload(decode, [Measure("decode")]),
    "deep": Workload(deep, [Measure("prefill 8k"), Measure("decode at 8k")]),
    "batch": Workload(batch, [Measure("decode x8")]),
    "agents": Workload(agents, [Measure("agent turns", "turns/min")]),
    "footprint": Workload(
        footprint, [Measure("start to first token", "s", True), Measure("peak memory", "GiB", True)], warm_up=False
    ),
}
