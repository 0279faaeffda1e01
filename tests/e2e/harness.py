"""Runs the conclave binary as a user would. TEST_BINARY names another build of it."""

import http.client
import json
import os
import random
import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import anthropic
import openai
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("TEST_BINARY", str(ROOT / "build" / "conclave"))
MODELS = ROOT / "tests" / "fixtures" / "models"
MIXTRAL = MODELS / "mixtral" / "model.gguf"
PATIENCE = 120  # Seconds. It only keeps a broken test from hanging.
# With these, a reply ends only when it is cancelled.
ENDLESS = ("-c", 1_000_000, "--ignore-eos")
QUICK = ("-p", 4, "-n", 0, "-r", 1, "-t", 1)  # For bench.
HELLO = [{"role": "user", "content": "Hello"}]
PAGE = 32  # Tokens.
CACHE_HOME = tempfile.TemporaryDirectory()


def environment(**changes):
    """No test reaches a real hub, sees the user's token, or writes to the user's cache."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    own = {"HF_HUB_OFFLINE": "1", "HF_HOME": "/nonexistent", "no_proxy": "*", "XDG_CACHE_HOME": CACHE_HOME.name}
    return inherited | own | changes


def command(*arguments):
    """The tests expect the CPU's results and messages, so it is their device unless they name another."""
    words = [str(argument) for argument in arguments]
    if words and words[0] in ("serve", "chat", "bench", "perplexity", "inspect"):
        words[1:1] = ["--device", "cpu"]
    return [BINARY, *words]


def run(*arguments, stdin=b"", env=None):
    result = subprocess.run(
        command(*arguments), input=stdin, capture_output=True, timeout=PATIENCE, env=env or environment()
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def output_of(*arguments, **options):
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def error_of(*arguments, **options):
    """The one line with which the command fails."""
    result = run(*arguments, **options)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert re.fullmatch(r"conclave: [^\n]+\n", result.stderr), result.stderr
    return result.stderr


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def random_tokens(count, seed):
    return random.Random(seed).choices(range(256), k=count)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def cached(self):
        return self.json["usage"]["prompt_tokens_details"]["cached_tokens"]

    def error(self, status=400):
        assert self.status == status, self.text
        assert self.headers["Content-Type"] == "application/json"
        error = self.json["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def chunks(self):
        assert self.headers["Content-Type"] == "text/event-stream", self.text
        *events, done, rest = self.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events if not event.startswith(":")]

    def events(self):
        """Of a stream whose events have names, which must be their types."""
        assert self.headers["Content-Type"] == "text/event-stream", self.text
        named = [re.fullmatch(r"event: (.+)\ndata: (.+)", event) for event in self.text[:-2].split("\n\n")]
        events = [json.loads(event[2]) for event in named]
        assert [event["type"] for event in events] == [event[1] for event in named]
        return events


@dataclass
class Server:
    process: subprocess.Popen
    log_file: Path
    port: int = 0

    @property
    def log(self):
        return self.log_file.read_text()

    def await_loading(self):
        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on http://127\.0\.0\.1:(\d+)\n", self.log)

        self.port = int(wait_until(listening)[1])

    def client(self, key="none"):
        direct = openai.DefaultHttpxClient(trust_env=False)
        url = f"http://127.0.0.1:{self.port}/v1"
        return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=PATIENCE, http_client=direct)

    def anthropic(self, **credentials):
        direct = anthropic.DefaultHttpxClient(trust_env=False)
        url, credentials = f"http://127.0.0.1:{self.port}", credentials or {"api_key": "none"}
        return anthropic.Anthropic(base_url=url, max_retries=0, timeout=PATIENCE, http_client=direct, **credentials)

    def send(self, method, path, body=None, headers=None):
        """Gives the connection, with the reply unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        return connection

    def request(self, method, path, body=None, headers=None):
        return read_reply(self.send(method, path, body, headers))

    def post(self, path, **body):
        return self.request("POST", path, body)

    def complete(self, prompt="The river", **fields):
        return self.post("/v1/completions", **{"prompt": prompt, "max_tokens": 8, "temperature": 0} | fields)

    def chat(self, messages=HELLO, **fields):
        return self.post("/v1/chat/completions", **{"messages": messages, "max_tokens": 8, "temperature": 0} | fields)

    def metrics(self, path="/metrics"):
        """Values by name, less the common prefix, or by the name and the labels' values."""
        reply = self.request("GET", path)
        assert (reply.status, reply.headers["Content-Type"]) == (200, "text/plain; version=0.0.4; charset=utf-8")
        values = {}
        for family in text_string_to_metric_families(reply.text):
            assert family.type != "unknown" and family.documentation
            for sample in family.samples:
                name = sample.name.removeprefix("conclave_")
                key = (name, *sample.labels.values()) if sample.labels else name
                assert key not in values
                values[key] = sample.value
        return values

    def settled_metrics(self, ended):
        """Waits until that many requests have ended, and no other is open."""

        def settled():
            now = self.metrics()
            total = sum(now["requests_total", outcome] for outcome in ("finished", "failed", "cancelled"))
            return now if total == ended and now["requests_running"] == now["requests_waiting"] == 0 else None

        return wait_until(settled)

    def text(self, prompt="The river", **fields):
        return self.complete(prompt, **fields).json["choices"][0]["text"]

    def tokens(self, prompt="The river", **fields):
        reply = self.complete(prompt, logprobs=0, return_tokens_as_token_ids=True, **fields)
        return [int(token.removeprefix("token_id:")) for token in reply.json["choices"][0]["logprobs"]["tokens"]]


def read_reply(connection):
    try:
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read().decode())
    finally:
        connection.close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def launched(*arguments, env=None):
    """Starts a server. It must exit cleanly on SIGTERM, so a crash or a sanitizer's report fails the test."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command("serve", "-t", 1, *arguments), stdin=subprocess.DEVNULL, stderr=log, env=env or environment()
        )
        server = Server(process, Path(log.name))
        try:
            yield server
            process.terminate()
            assert process.wait(PATIENCE) == 0, server.log
        finally:
            process.kill()
            process.wait()


@contextmanager
def serving(*arguments, env=None):
    """Gives a server whose model is loaded."""
    with launched("--port", 0, *arguments, env=env) as server:
        server.await_loading()
        yield server
