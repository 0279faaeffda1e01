"""conclave bench: its tests, its lists and its outputs."""

import csv
import json
import re
import shutil
import statistics

import gguf
import pytest
from harness import MIXTRAL, MODELS, QUICK, error_of, output_of, run


def records(*flags):
    return json.loads(output_of("bench", MIXTRAL, "-r", 1, "-t", 1, "-o", "json", *flags))


def test_bench_prints_llama_benchs_table():
    lines = output_of("bench", "-m", MIXTRAL, "-p", "8,16", "-n", 4, "-d", 0, "-d", 600, "-r", 2, "-t", 1).splitlines()
    header, _, *rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert header == ["model", "size", "params", "backend", "threads", "test", "t/s"]
    assert [row[5] for row in rows] == ["pp8", "pp16", "tg4", "pp8 @ d600", "pp16 @ d600", "tg4 @ d600"]
    assert all(re.fullmatch(r"[1-9]\d*\.\d\d ± \d+\.\d\d", row[6]) for row in rows)
    assert len(set(map(len, lines))) == 1


def test_bench_json_has_every_combination():
    models = [str(MIXTRAL), str(MODELS / "gpt_oss" / "hf")]
    flags = ("-p", 0, "-n", 1, "-t", "1,2", "-b", 32, "-ub", "8,64", "-r", 3, "-o", "json", "--no-fuse")
    results = json.loads(output_of("bench", "-m", ",".join(models), *flags))
    variants = [(result["model_filename"], result["n_ubatch"], result["n_threads"]) for result in results]
    assert variants == [(model, step, threads) for model in models for step in (8, 32) for threads in (1, 2)]
    for result in results:
        assert (result["n_prompt"], result["n_gen"], result["n_depth"], result["fused"]) == (0, 1, 0, False)
        assert result["samples_ts"] == pytest.approx([1e9 / time for time in result["samples_ns"]], rel=1e-3)
        assert result["avg_ts"] == pytest.approx(statistics.mean(result["samples_ts"]))
        assert result["stddev_ts"] == pytest.approx(statistics.stdev(result["samples_ts"]))


def test_bench_totals_streams_that_run_at_once():
    flags = ("-m", MIXTRAL, "-p", 8, "-n", 4, "-d", "0,50", "-np", "1,3", "-b", 16, "-r", 2, "-t", 1)
    names = [row.split("|")[-3].strip() for row in output_of("bench", *flags).splitlines()[2:]]
    assert names == ["pp8", "tg4", "pp8 x3", "tg4 x3", "pp8 @ d50", "tg4 @ d50", "pp8 x3 @ d50", "tg4 x3 @ d50"]
    for result in json.loads(output_of("bench", *flags, "-o", "json")):
        tokens = result["n_parallel"] * (result["n_prompt"] + result["n_gen"])
        assert result["samples_ts"] == pytest.approx([tokens * 1e9 / time for time in result["samples_ns"]], rel=1e-3)


def test_bench_reports_throughput_and_latencies_under_load():
    flags = ("bench", MIXTRAL, "--clients", "1,3", "-p", 80, "-n", 4, "-r", 2, "-t", 1)
    lines = output_of(*flags, "--shared-prefix", 64).splitlines()
    header, _, *rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    table = [dict(zip(header, row, strict=True)) for row in rows]
    assert [(row["test"], row["clients"]) for row in table] == [("pp80 (64 shared)+tg4", count) for count in "13"]
    assert table[0]["cached"] == "40%"
    assert all(re.fullmatch(r"\d+\.\d / \d+\.\d", row["TTFT ms p50/p99"]) for row in table)

    def results(*more):
        return json.loads(output_of(*flags, "-o", "json", *more))

    for result in results("--shared-prefix", 64, "-np", 2):
        requests = 2 * result["n_clients"]
        assert (result["n_requests"], result["n_parallel"], result["n_cached"]) == (requests, 2, 64 * (requests - 1))
        assert result["requests_per_second"] == pytest.approx(requests * 1e9 / result["total_ns"], rel=1e-3)
        assert result["gen_ts"] == pytest.approx(4 * result["requests_per_second"])
        assert result["prompt_ts"] == pytest.approx(80 * result["requests_per_second"])
        for times in ("first_token_ms", "between_tokens_ms", "latency_ms"):
            assert 0 <= result[times]["p50"] <= result[times]["p99"] <= result["latency_ms"]["p99"]
    uncached = results("--shared-prefix", 64, "--no-cache-prompt") + results("-n", 1)
    assert {result["n_cached"] for result in uncached} == {0}
    assert uncached[-1]["between_tokens_ms"] is None


def test_a_llama_bench_command_line_works():
    other = MODELS / "gpt_oss" / "model.gguf"
    flags = ("-fa", 1, "-p", 0, "-n", "2,2,2", "-m", MIXTRAL, "-m", other, "-ngl", 99, "-ncmoe", 0, "-sm", "none")
    result = run("bench", *flags, "-r", 1, "-t", 1, "-o", "json")
    runs = [(each["model_filename"], each["n_gen"]) for each in json.loads(result.stdout)]
    assert (runs, result.stderr) == ([(str(MIXTRAL), 2)] * 3 + [(str(other), 2)] * 3, "")


def test_lists_take_ranges():
    results = records("-p", "1-3,4-20*2", "-p", "10-31+10,7-7", "-n", 0)
    assert [result["n_prompt"] for result in results] == [1, 2, 3, 4, 8, 16, 10, 20, 30, 7]


def test_pg_times_a_prompt_and_its_reply_as_one():
    flags = ("-p", 4, "-n", 0, "-pg", "8,3", "-pg", "0,2", "-d", 5)
    rows = output_of("bench", MIXTRAL, "-r", 1, *flags).splitlines()[2:]
    assert [row.split("|")[-3].strip() for row in rows] == ["pp4 @ d5", "pp8+tg3 @ d5", "tg2 @ d5"]
    both = records(*flags)[1]
    assert both["avg_ts"] == pytest.approx(11e9 / both["avg_ns"], rel=1e-3)


def test_settings_that_come_to_the_same_or_cannot_be_run_add_no_rows():
    types = ("-ctk", "f16,q8_0", "-ctv", "f16", "-ctv", "q8_0")
    result = run("bench", MIXTRAL, *QUICK, *types, "-fa", "0,1", "-mmp", 0, "-ngl", "0-99+33", "-dev", "cpu,reference")
    header, _, *rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in result.stdout.splitlines()]
    assert header[3:] == ["backend", "threads", "type_k", "type_v", "test", "t/s"]
    assert [(row[3][:3], row[5]) for row in rows] == [(d, t) for d in ("cpu", "ref") for t in ("f16", "q8_0")]
    for notice in ("no rows for -fa off", "--mmap has no effect", "mixed pairs of -ctk and -ctv are skipped"):
        assert result.stderr.count(notice) == 1


@pytest.mark.parametrize("tests", [("-p", 4, "-n", 2), ("-p", 4, "-n", "1,2", "--clients", 2)])
def test_csv_and_jsonl_hold_the_same_results(tmp_path, tests):
    model = shutil.copy(MIXTRAL, tmp_path / 'a "b".gguf')
    result = run("bench", model, *tests, "-r", 2, "-t", 1, "-o", "csv", "-oe", "jsonl")
    rows = list(csv.DictReader(result.stdout.splitlines(), strict=True))
    assert len(rows) == 2
    for row, record in zip(rows, map(json.loads, result.stderr.splitlines()), strict=True):
        assert None not in (*row, *row.values())
        assert (row["model_filename"], row["flash_attn"], row["fused"]) == (str(model), "1", "1")
        for name in row.keys() & record.keys():
            assert record[name] == (row[name] if isinstance(record[name], str) else float(row[name]))
    assert list(rows[0])[32:36] == ["n_prompt", "n_gen", "n_depth", "test_time"]  # As in llama-bench.


def test_results_outlast_a_later_failure():
    result = run("bench", "-m", MIXTRAL, "-m", "missing.gguf", *QUICK, "-o", "json", "--progress")
    assert (result.returncode, len(json.loads(result.stdout))) == (1, 1)
    assert re.fullmatch(r"conclave: test 1 of 2: .*model.gguf, pp4\nconclave: .*missing.gguf.*\n", result.stderr)


@pytest.mark.parametrize("fusion", [[], ["--no-fuse"]])
def test_a_profile_counts_the_weights_of_the_chosen_experts(fusion):
    reader = gguf.GGUFReader(MIXTRAL)
    share = reader.fields["llama.expert_used_count"].contents() / reader.fields["llama.expert_count"].contents()
    matrices = [each for each in reader.tensors if len(each.shape) > 1 and each.name != "token_embd.weight"]
    (result,) = records("-p", 0, "-n", 3, "-d", 40, "--profile", *fusion)
    profile = result["profile"]
    weights = sum(kernel["weight_bytes"] for kernel in profile["kernels"])
    assert weights == pytest.approx(sum(each.n_bytes * (share if "exps" in each.name else 1) for each in matrices))
    assert profile["steps"] == 4
    launches = {kernel["name"]: kernel["launches"] for kernel in profile["kernels"]}
    assert launches["attention"] == reader.fields["llama.block_count"].contents()
    assert profile["bandwidth_share"] == pytest.approx(weights / profile["step_ns"] * 1e9 / profile["bytes_per_second"])


def test_bench_says_that_the_reference_has_no_profile():
    text = output_of("bench", MIXTRAL, *QUICK, "--profile", "-dev", "reference")
    assert text.endswith("pp4: skipped, since reference times no kernels\n")


def test_bench_times_a_synthetic_model_and_says_so():
    flags = ("--synthetic", "Qwen3-30B-A3B", "--layers", 1, "-p", 4, "-n", 2, "-r", 1, "-t", 1)
    rows = output_of("bench", *flags).splitlines()[2:]
    assert [row.split("|")[1].strip() for row in rows] == ["qwen3moe Q4_K synthetic"] * 2


def test_bench_refuses_a_synthetic_model_that_does_not_fit(tmp_path):
    shape = json.loads((MODELS.parents[2] / "configs" / "models" / "mixtral-8x7b.json").read_text())
    shape["layers"] *= 32
    tensors = shape["layer_tensors"]["E"]
    for name in ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"):
        tensors[f"{name}.weight"] = [32 * size if size == 14336 else size for size in tensors[f"{name}.weight"]]
    (tmp_path / "huge.json").write_text(json.dumps(shape))
    error = error_of("bench", "--synthetic", tmp_path / "huge.json")
    assert re.search(r"needs 2\d{4}\.\d\d GiB of memory, and [\d.]+ GiB is available", error)
