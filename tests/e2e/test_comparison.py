"""conclave synthesize, and the scripts that time servers side by side and plot the result."""

import json
import shlex
import statistics
import subprocess
import sys
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest
from harness import PATIENCE, ROOT, command, environment, error_of, output_of, serving

SHAPE = {
    "quantization": "Q4_K_M",
    "architecture": "llama",
    "keys": {
        "context_length": 16384,
        "embedding_length": 32,
        "feed_forward_length": 256,
        "attention.head_count": 1,
        "attention.head_count_kv": {"E": 1},
        "attention.layer_norm_rms_epsilon": 1e-5,
        "expert_count": 4,
        "expert_used_count": 2,
    },
    "tensors": {"token_embd.weight": [3600, 32], "output_norm.weight": [32]},
    "layers": "E",
    "layer_tensors": {
        "E": {f"attn_{name}.weight": [32, 32] for name in ("q", "k", "v", "output")}
        | {"attn_norm.weight": [32], "ffn_norm.weight": [32], "ffn_gate_inp.weight": [4, 32]}
        | {"ffn_gate_exps.weight": [4, 256, 32], "ffn_up_exps.weight": [4, 256, 32]}
        | {"ffn_down_exps.weight": [4, 32, 256]}
    },
}
SERVE = shlex.join(command("serve", "-t", 1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthesized")
    (folder / "shape.json").write_text(json.dumps(SHAPE))
    assert output_of("synthesize", folder / "shape.json", "-o", folder / "tiny.gguf") == ""
    return folder / "tiny.gguf"


def script(name, *arguments):
    words = [sys.executable, "-B", ROOT / "scripts" / name, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=5 * PATIENCE, env=environment())


def test_a_synthesized_file_is_what_llama_cpps_reader_expects(model):
    reader, types = gguf.GGUFReader(model), gguf.GGUFValueType
    assert reader.fields["llama.block_count"].types == [types.UINT32]
    assert reader.fields["llama.attention.head_count_kv"].types == [types.ARRAY, types.INT32]
    assert reader.fields["llama.attention.layer_norm_rms_epsilon"].contents() == pytest.approx(1e-5)
    assert len(set(reader.fields["tokenizer.ggml.tokens"].contents())) == 3600
    shapes = SHAPE["tensors"] | {f"blk.0.{name}": shape for name, shape in SHAPE["layer_tensors"]["E"].items()}
    weights = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in reader.tensors}
    assert {name: list(values.shape) for name, values in weights.items()} == shapes
    assert np.std(weights["token_embd.weight"]) == pytest.approx(1, rel=0.2)
    assert np.mean(weights["blk.0.ffn_norm.weight"]) == pytest.approx(1, rel=0.05)


def test_a_synthesized_file_is_served_and_speaks_ascii(model):
    with serving(model) as server:
        assert server.text("Any text.", temperature=1, max_tokens=200, seed=1).isascii()
        tokens = server.post("/tokenize", content="Any text.\n").json["tokens"]
        assert server.post("/detokenize", tokens=tokens).json["content"] == "Any text.\n"


def test_synthesize_overwrites_nothing_and_leaves_no_part_of_a_file(model, tmp_path):
    before = model.read_bytes()
    assert "File exists" in error_of("synthesize", "gpt-oss-20b", "--layers", 1, "-o", model)
    assert model.read_bytes() == before
    (tmp_path / "shape.json").write_text(json.dumps(SHAPE | {"keys": SHAPE["keys"] | {"odd": -1}}))
    assert "key llama.odd: -1 is out" in error_of("synthesize", tmp_path / "shape.json", "-o", tmp_path / "out.gguf")
    assert not (tmp_path / "out.gguf").exists()


def test_every_workload_is_timed_and_plotted(model, tmp_path):
    servers = ("--server", f"one={SERVE}", "--server", f"short={SERVE} -c 4096", "--server", f"two={SERVE} --no-fuse")
    result = script("compare_servers.py", model, *servers, "--rounds", 1, "--json", tmp_path / "results.json")
    assert result.returncode == 0, result.stderr
    header, _, *table = [line.strip("| ").split(" | ") for line in result.stdout.splitlines()]
    assert header == ["Model", "Workload", "one", "short", "two", "Ratio"]
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    rates = ["prefill 1k", "decode", "prefill 8k", "decode at 8k", "decode x8", "agent turns"]
    assert [row["measure"] for row in rows] == [*rates, "start to first token", "peak memory"]
    for row, cells in zip(rows, table, strict=True):
        own, *peers = row["medians"].values()
        assert row["ratio"] == pytest.approx(own / max(peers) if row["measure"] in rates else min(peers) / own)
        assert (cells[0], cells[3] == "failed", cells[5]) == ("tiny", "8k" in row["measure"], f"{row['ratio']:.2f}")
    assert "maximum context length is 4096" in result.stderr

    assert script("plot_comparison.py", tmp_path / "results.json", "-o", tmp_path / "plot.svg").returncode == 0
    plot = ElementTree.parse(tmp_path / "plot.svg")
    assert {row["measure"] for row in rows} < {label.text for label in plot.findall("{*}text")}
    lengths = np.array([float(bar.get("width")) for bar in plot.findall("{*}rect")[1:]])
    ratios = np.array([row["ratio"] for row in rows])
    assert lengths == pytest.approx(ratios * lengths.max() / ratios.max(), abs=0.2)


def test_servers_take_turns_and_the_median_counts(model, tmp_path):
    flags = ("--server", f"a={SERVE}", "--server", f"b={SERVE}", "--only", "decode", "--json", tmp_path / "out.json")
    result = script("compare_servers.py", model, *flags)
    assert [line.split(":")[0][-1] for line in result.stderr.splitlines()] == list("ababab")
    (row,) = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert row["medians"] == {name: statistics.median(samples) for name, samples in row["samples"].items()}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--server", "conclave"], "NAME=COMMAND"),
        (["--server", "a=no-such-server"], "no program no-such-server"),
        (["--server", f"a={SERVE}", "--only", "decode,sleep"], 'no workload "sleep"'),
        (["--server", f"a={SERVE} --odd"], "did not start; its log ends:\nconclave: "),
    ],
)
def test_a_comparison_that_cannot_run_says_why(model, flags, cause):
    result = script("compare_servers.py", model, *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr and "Traceback" not in result.stderr
