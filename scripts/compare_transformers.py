#!/usr/bin/env python3
"""Serves a model, and compares the log-probabilities of its chat replies with those of transformers in float32.

transformers scores the server's own replies, so one different token does not spoil the rest. Each position compares
the likeliest tokens. Options that are not listed here go to `conclave serve`.
Needs the `openai`, `torch` and `transformers` packages.
"""

import argparse
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import openai
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

ROOT = Path(__file__).resolve().parents[1]
TOP_TOKENS = 5
LOAD_SECONDS = 600

# The last is longer than a page of the cache, and than GPT-OSS's window.
LEDGER = " ".join(f"Day {day}: {day * 7 % 23} boats." for day in range(1, 25))
PROMPTS = [
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "Traduis en anglais : o\u00f9 est le caf\u00e9 ?",
    f"{LEDGER} Describe this ledger.",
]


@dataclass
class Reply:
    messages: list[Any]
    text: str
    prompt_tokens: int
    tokens: list[int]
    top: list[dict[int, float]]  # For each token, the log-probabilities of the likeliest.


@contextmanager
def serve(binary: Path, model: Path, options: list[str]) -> Iterator[openai.OpenAI]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="unused", max_retries=0)
    with subprocess.Popen([binary, "serve", "-m", model, "--port", str(port), *options]) as server:
        try:
            wait_until_ready(client, server)
            yield client
        finally:
            server.terminate()


def wait_until_ready(client: openai.OpenAI, server: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + LOAD_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            client.models.list()
            return
        except (openai.APIConnectionError, openai.InternalServerError):
            time.sleep(0.2)
    sys.exit("error: the server did not start")


def token_id(spelling: str) -> int:
    return int(spelling.removeprefix("token_id:"))


def ask(client: openai.OpenAI, prompt: str, max_tokens: int) -> Reply:
    messages: list[Any] = [{"role": "user", "content": prompt}]
    response = client.chat.completions.create(
        model=client.models.list().data[0].id,
        messages=messages,
        max_tokens=max_tokens,
        temperature=0,
        logprobs=True,
        top_logprobs=TOP_TOKENS,
        extra_body={"return_tokens_as_token_ids": True},
    )
    choice = response.choices[0]
    if not (response.usage and choice.logprobs and choice.logprobs.content):
        sys.exit("error: a reply came without usage or log-probabilities")
    scores = choice.logprobs.content
    tokens = [token_id(score.token) for score in scores]
    top = [{token_id(rival.token): rival.logprob for rival in score.top_logprobs} for score in scores]
    return Reply(messages, choice.message.content or "", response.usage.prompt_tokens, tokens, top)


def compare(model: Any, tokenizer: Any, reply: Reply) -> list[float]:
    """Prints a line about the reply, and gives the difference for each log-probability."""
    prompt = tokenizer.apply_chat_template(reply.messages, add_generation_prompt=True, return_dict=False)
    if len(prompt) != reply.prompt_tokens:
        sys.exit(f"error: the server's prompt has {reply.prompt_tokens} tokens, and transformers' has {len(prompt)}")
    with torch.no_grad():
        logits = model(torch.tensor([prompt + reply.tokens[:-1]]), logits_to_keep=len(reply.tokens)).logits[0]
    rows = logits.log_softmax(-1)
    differences = [
        abs(row[token].item() - logprob)
        for row, top in zip(rows, reply.top, strict=True)
        for token, logprob in top.items()
    ]
    agreed = int((rows.argmax(-1) == torch.tensor(reply.tokens)).sum())
    print(
        f"prompt {len(prompt):4}  same choice {agreed:3}/{len(reply.tokens):<3}  "
        f"mean {statistics.fmean(differences):.5f}  largest {max(differences):.5f}  {reply.text[:50]!r}"
    )
    return differences


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("model", type=Path, help="a Hugging Face folder, or a GGUF file")
    parser.add_argument("--reference", type=Path, help="the folder that transformers loads; default: the model")
    parser.add_argument("--binary", type=Path, default=ROOT / "build" / "conclave")
    parser.add_argument("--max-tokens", type=int, default=48, help="for each reply; default: %(default)s")
    parser.add_argument("--mean-tolerance", type=float, default=0.1, help="default: %(default)s")
    parser.add_argument("--largest-tolerance", type=float, default=1.0, help="default: %(default)s")
    args, server_options = parser.parse_known_args()
    reference = args.reference or args.model
    if not (reference / "config.json").exists():
        parser.error(f"{reference} is not a Hugging Face folder; name one with --reference")
    if not args.binary.exists():
        parser.error(f"{args.binary} is missing; run scripts/build")

    # One after the other, so that the model is in memory once.
    with serve(args.binary, args.model, server_options) as client:
        replies = [ask(client, prompt, args.max_tokens) for prompt in PROMPTS]
    model = AutoModelForCausalLM.from_pretrained(reference, dtype=torch.float32, attn_implementation="eager").float()
    tokenizer = AutoTokenizer.from_pretrained(reference)
    differences = [difference for reply in replies for difference in compare(model, tokenizer, reply)]

    mean, largest = statistics.fmean(differences), max(differences)
    print(f"{len(differences)} log-probabilities: mean difference {mean:.5f}, largest {largest:.5f}")
    if not (mean <= args.mean_tolerance and largest <= args.largest_tolerance):
        sys.exit(f"failed: the tolerances are {args.mean_tolerance} and {args.largest_tolerance}")


if __name__ == "__main__":
    main()
