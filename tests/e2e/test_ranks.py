"""Experts shared between the ranks of an MPI job, on this host."""

import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from harness import (
    BINARY,
    ENDLESS,
    MIXTRAL,
    MODELS,
    PATIENCE,
    QUICK,
    Server,
    command,
    environment,
    error_of,
    output_of,
    random_tokens,
    read_reply,
    run,
    serving,
    wait_until,
)
from made_models import expected, many_experts_model

PLUGIN = Path(BINARY).with_name("libconclave_mpi.so")
# The job stays on loopback, and spends no time looking for fast networks.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]
BENCH = ("bench", "-m", MIXTRAL, *QUICK, "-o", "json")

needs_mpi = pytest.mark.skipif(not (PLUGIN.exists() and shutil.which("mpirun")), reason="this build has no MPI")


def job_environment():
    """Open MPI does not free all that it allocates."""
    return environment(ASAN_OPTIONS="detect_leaks=0")


def job_of(*commands):
    """With one command for each rank."""
    return [*MPIRUN, *[word for words in commands for word in (":", "-n", "1", *command(*words))][1:]]


def run_job(*commands, stdin=""):
    return subprocess.run(
        job_of(*commands), input=stdin, capture_output=True, text=True, timeout=PATIENCE, env=job_environment()
    )


def output_of_job(*commands, **options):
    result = run_job(*commands, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def process_ids(launcher):
    """In the order of the ranks."""
    ranks = {}
    for child in Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split():
        variables = Path(f"/proc/{child}/environ").read_bytes()
        ranks[int(re.search(rb"OMPI_COMM_WORLD_RANK=(\d+)", variables)[1])] = int(child)
    return [ranks[rank] for rank in range(len(ranks))]


def is_running(process_id):
    with suppress(FileNotFoundError, ProcessLookupError):
        return "zombie" not in Path(f"/proc/{process_id}/status").read_text()
    return False


@contextmanager
def serving_job(ranks, *arguments):
    """Gives the server and its ranks' processes. None of those may outlive the launcher."""
    with tempfile.NamedTemporaryFile() as log:
        words = job_of(*[("serve", "--port", 0, "-t", 1, *arguments)] * ranks)
        launcher = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=job_environment())
        server = Server(launcher, Path(log.name))
        try:
            server.await_loading()
            processes = process_ids(launcher)
            yield server, processes
        finally:
            launcher.terminate()
            launcher.wait(PATIENCE)
        wait_until(lambda: not any(map(is_running, processes)))


def endless_request(server):
    connection = server.send("POST", "/v1/completions", {"prompt": "The river", "max_tokens": 900_000})
    wait_until(lambda: server.metrics()["requests_running"] == 1)
    return connection


def scores_of(server, prompt):
    reply = server.complete(prompt, echo=True, logprobs=0, ignore_eos=True, cache_prompt=False)
    assert reply.status == 200, reply.text
    return reply.json["choices"][0]["logprobs"]["token_logprobs"][1:]


@needs_mpi
@pytest.mark.parametrize(("family", "ranks"), [("mixtral", 2), ("deepseek_v3", 3), ("nemotron_h", 3), ("llama", 2)])
def test_ranks_give_the_scores_of_one_process_and_end_on_a_signal_to_any(family, ranks):
    model, prompt = ("-m", MODELS / family / "hf"), expected(family)["prompt"]
    with serving(*model) as alone, serving_job(ranks, *model) as (shared, processes):
        scores = scores_of(shared, prompt)
        assert scores == pytest.approx(scores_of(alone, prompt), abs=1e-3)
        assert len(re.findall(r"rank \d on \S+: .*experts", shared.log)) == ranks - 1

        traffic = shared.send("POST", "/v1/completions", {"prompt": random_tokens(40, 1), "max_tokens": 40})
        assert scores_of(shared, prompt) == scores
        assert read_reply(traffic).status == 200

        os.kill(processes[len(family) % ranks], signal.SIGTERM)
        assert shared.process.wait(PATIENCE) == 0, shared.log


@needs_mpi
def test_ranks_with_short_steps_or_no_experts_give_the_same_perplexity(tmp_path):
    (tmp_path / "story").write_text(expected("mixtral")["text"] * 8)
    words = ("perplexity", MIXTRAL, "-f", tmp_path / "story", "-t", 1, "-c", 64, "-o", "json")
    result = run_job(words, (*words, "-b", 5), *[words] * 7)
    assert result.returncode == 0, result.stderr
    assert "no experts to hold" in result.stderr
    assert json.loads(result.stdout)["perplexity"] == pytest.approx(json.loads(output_of(*words))["perplexity"], 1e-3)


@needs_mpi
def test_a_rank_that_is_short_of_memory_reads_its_experts_from_disk(tmp_path):
    model = many_experts_model(tmp_path, layers=4, experts=128, weights=np.random.default_rng(1).standard_normal)
    (tmp_path / "story").write_text(expected("mixtral")["text"] * 8)
    words = ("perplexity", model, "-f", tmp_path / "story", "-t", 1, "-c", 64, "-o", "json")
    result = run_job(words, (*words, "--memory", "3MiB"))
    assert "some of it on disk" in result.stderr
    assert result.stdout == output_of_job(words, words)


@needs_mpi
def test_bench_takes_the_ranks_through_each_model_and_setting():
    words = (*BENCH, "-m", MODELS / "gpt_oss" / "hf", "-b", "2,4")
    assert len(json.loads(output_of_job(words, words))) == 4


@needs_mpi
def test_rank_0_chats():
    words = ("chat", MIXTRAL, "-t", 1, "-n", 8, "--temp", 0)
    assert output_of_job(words, words, stdin="Hello\n") == output_of(*words, stdin=b"Hello\n")


@needs_mpi
def test_a_rank_that_is_killed_fails_the_requests_and_ends_the_job():
    with serving_job(3, "-m", MIXTRAL, *ENDLESS) as (server, processes):
        request = endless_request(server)
        os.kill(processes[1], signal.SIGKILL)
        with suppress(http.client.HTTPException, ConnectionError):  # The launcher leaves rank 0 only a second.
            assert read_reply(request).status >= 500
        assert server.process.wait(PATIENCE) != 0


@needs_mpi
def test_a_rank_that_falls_silent_fails_the_requests_and_ends_the_job():
    with serving_job(3, "-m", MIXTRAL, *ENDLESS, "--rank-timeout", 3) as (server, processes):
        request = endless_request(server)
        os.kill(processes[2], signal.SIGSTOP)
        assert "rank 2 has not answered for 3 s" in read_reply(request).error(500)["message"]
        assert server.process.wait(PATIENCE) != 0
        assert "conclave: rank 2 has not answered" in server.log


@needs_mpi
def test_the_other_ranks_leave_an_idle_job_whose_first_falls_silent():
    with serving_job(2, "-m", MIXTRAL, "--rank-timeout", 3) as (server, processes):
        os.kill(processes[0], signal.SIGSTOP)
        assert server.process.wait(PATIENCE) != 0
        assert "rank 0 has not answered" in server.log


@needs_mpi
def test_a_rank_that_never_joins_ends_the_job():
    words = [*job_of((*BENCH, "--rank-timeout", 1)), ":", "-n", "1", "sleep", str(2 * PATIENCE)]
    result = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, env=job_environment())
    assert result.returncode != 0
    assert "MPI has waited for other ranks for 1 s" in result.stderr


@needs_mpi
@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (MIXTRAL, "/nonexistent.gguf", r"conclave: rank 1 on \S+: .*nonexistent.gguf"),
        ("/nonexistent.gguf", MIXTRAL, r"conclave: .*nonexistent.gguf"),
        (MIXTRAL, MODELS / "qwen3_moe" / "hf", r"conclave: rank 1 on \S+ has opened another model"),
    ],
)
def test_a_rank_that_cannot_load_ends_the_job(first, second, cause):
    result = run_job(*[("serve", "--port", 0, "-m", model) for model in (first, second)])
    assert result.returncode != 0
    assert re.search(cause, result.stderr), result.stderr


@pytest.mark.parametrize(
    "variables", [{"OMPI_COMM_WORLD_SIZE": "2"}, {"PMI_SIZE": "2"}, {"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"}]
)
def test_a_rank_without_the_plugin_says_what_is_missing(variables, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.BINARY", shutil.copy(BINARY, tmp_path))
    assert "libconclave_mpi.so is missing" in error_of(*BENCH, env=environment(**variables))


@pytest.mark.parametrize("variables", [{}, {"OMPI_COMM_WORLD_SIZE": "1"}, {"SLURM_STEP_NUM_TASKS": "2"}])
def test_a_lone_process_loads_no_mpi(variables):
    result = run(*BENCH, env=environment(LD_DEBUG="files", **variables))
    assert result.returncode == 0, result.stderr
    assert "libc.so" in result.stderr and "libmpi" not in result.stderr
