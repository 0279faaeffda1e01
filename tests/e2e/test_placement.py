"""Models whose routed experts are not all on the GPU."""

import json
import re

import pytest
from harness import MIXTRAL, error_of, output_of, serving
from test_devices import BENCH, NO_GPU


def memory_rows(*flags):
    text = output_of("inspect", "--plan", "--synthetic", "gpt-oss-20b", "--layers", 4, *flags, env=NO_GPU)
    rows = re.findall(r"^  (\S+) +(\S.*?) +(\d+) +[\d.]+ \w+$", text.split("Where the memory goes")[1], re.MULTILINE)
    return [(place, what, int(size)) for place, what, size in rows]


def experts_by_place(rows):
    return {place: int(found[1]) for place, what, _ in rows if (found := re.match(r"routed .*?(\d+) of 128", what))}


def test_a_plan_fills_the_gpus_in_turn_and_adds_up(vulkan):
    rows = memory_rows("--device", "Vulkan0,Vulkan1", "--gpu-memory", "1400MiB", "-c", 4096, "-ub", 256)
    experts = experts_by_place(rows)
    assert list(experts) == ["Vulkan0", "Vulkan1", "cpu"]
    assert sum(experts.values()) == 128
    *parts, total = [size for place, _, size in rows if place == "Vulkan0"]
    assert (1400 - 13) << 20 < sum(parts) == total <= 1400 << 20


def test_a_plan_shows_what_stays_on_disk():
    rows = memory_rows("--device", "cpu", "--memory", "1200MiB")
    experts = experts_by_place(rows)
    assert (list(experts), sum(experts.values())) == (["cpu", "disk"], 128)
    assert sum(size for place, _, size in rows if place == "cpu") <= 1200 << 20


@pytest.mark.parametrize("flags", [["--cpu-moe"], ["-ncmoe", 1], ["-ngl", 1]])
def test_experts_on_the_cpu_give_the_same_reply(vulkan, server, flags):
    with serving("-m", MIXTRAL, "--device", "vulkan", *flags) as split:
        assert re.search(r"on vulkan .*\(experts: .*\d+% on the CPU\)", split.log)
        assert split.tokens() == server.tokens()


def test_bench_has_a_row_for_each_number_of_layers(vulkan):
    records = json.loads(output_of(*BENCH, "--device", "vulkan", "-ncmoe", "0,2"))
    assert [record["n_cpu_moe"] for record in records] == [0, 2]


def test_a_gpu_that_is_too_small_even_so_is_refused_with_the_numbers(vulkan):
    error = error_of(*BENCH, "--device", "vulkan", "--gpu-memory", "100MiB")
    assert re.search(r"even with no routed expert on the GPU: the model needs [\d.]+ GiB .* 0\.10 GiB", error)
