"""A model that is larger than --memory."""

import re

import numpy as np
import pytest
from harness import error_of, output_of, random_tokens, serving
from made_models import many_experts_model

TIGHT = ("--memory", "4MiB", "-c", 512)


@pytest.fixture
def model(tmp_path):
    """6 MiB, nearly all of it experts."""
    return many_experts_model(tmp_path, layers=4, experts=128, weights=np.random.default_rng(1).standard_normal)


def scored_reply(server):
    return server.complete(random_tokens(300, 1), logprobs=2, ignore_eos=True).json["choices"]


def test_replies_are_the_same_as_from_memory(model):
    with serving("-m", model, "-c", 512) as server:
        expected = scored_reply(server)
        assert "streaming" not in server.log
        assert server.metrics()["disk_read_bytes_total"] == 0
    with serving("-m", model, *TIGHT) as server:
        assert scored_reply(server) == expected
        assert server.metrics()["disk_read_bytes_total"] > 1 << 20
        assert 2 < int(re.search(r"streaming experts from disk \((\d+) of 512 fit in memory\)", server.log)[1]) < 340
        assert float(re.search(r"memory: up to ([\d.]+) MiB of 4.0 MiB available", server.log)[1]) < 4


def test_perplexity_is_the_same_as_from_memory(model, tmp_path):
    (text := tmp_path / "text").write_text("The river runs by the old mill. " * 20)
    found = [output_of("perplexity", "-m", model, "-f", text, "-c", 64, *flags) for flags in ((), TIGHT[:2])]
    assert found[0] == found[1]


@pytest.mark.parametrize("share", [0, 0.25])
def test_requests_fail_while_the_file_is_cut_short(model, share):
    file = model / "model.safetensors"
    whole = file.read_bytes()
    with serving("-m", model, *TIGHT) as server:
        expected = scored_reply(server)
        file.write_bytes(whole[: int(share * len(whole))])
        assert (
            "model.safetensors: it has been cut short" in server.complete(random_tokens(300, 2)).error(500)["message"]
        )
        assert server.request("GET", "/health").status == 200
        file.write_bytes(whole)
        file.unlink()
        assert scored_reply(server) == expected


def test_too_little_memory_is_refused(model):
    error = error_of("serve", "-m", model, "--port", 0, "--memory", "100KiB")
    assert re.search(
        r"even with its routed experts on disk, the model needs [\d.]+ GiB of memory, and [\d.]+ GiB", error
    )
