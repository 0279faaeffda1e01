"""inspect and pull, the flags, and files that are not models."""

import random
import re
import shutil

import gguf
import numpy as np
import pytest
from harness import MIXTRAL, MODELS, QUICK, environment, error_of, output_of, run, serving
from made_models import copy_model, edit_json


def test_inspect_sizes_up_a_synthetic_model():
    text = output_of("inspect", "--synthetic", "gpt-oss-120b")
    assert re.search(r"parameters +116829156672\n +weights +59\.\d+ GiB, synthetic\n", text)
    assert re.search(r"blk.35.ffn_up_exps.weight +MXFP4 +\[128, 2880, 2880\]\n", text)
    assert "not both" in error_of("inspect", MIXTRAL, "--synthetic", "gpt-oss-120b")
    assert "--layers requires --synthetic" in error_of("inspect", MIXTRAL, "--layers", 1)


def test_inspect_lists_what_the_gguf_package_finds():
    path = MODELS / "gpt_oss" / "model.gguf"
    text = output_of("inspect", path)
    tensors = gguf.GGUFReader(path).tensors
    for tensor in tensors:
        shape = [int(size) for size in reversed(tensor.shape)]
        assert re.search(rf"{tensor.name} +{tensor.tensor_type.name} +{re.escape(str(shape))}\n", text)
    assert re.search(rf"parameters +{sum(tensor.n_elements for tensor in tensors)}\n", text)
    assert re.search(r"tokenizer.ggml.tokens +\[.{,40} in all\]\n", text)
    assert re.search(r"supported +yes\n", text)


def test_inspect_shows_a_gguf_that_cannot_be_run(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "odd.gguf", "odd")
    writer.add_name("\x1b[2Jname")
    writer.add_tensor("strange", np.zeros((2, 66), np.uint8), raw_dtype=gguf.GGMLQuantizationType.TQ2_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    text = output_of("inspect", "-m", tmp_path / "odd.gguf")
    assert re.search(r"supported +no: .*TQ2_0", text)
    assert re.search(r"strange +type 35 +\[2, 256\]", text)
    assert re.search(r"general.name +\[2Jname", text)


def test_an_unknown_architecture_can_be_inspected_but_not_run(tmp_path):
    model = copy_model(tmp_path)
    edit_json(model / "config.json", architectures=["OddForCausalLM"])
    text = output_of("inspect", model)
    assert re.search(r"supported +no: .*OddForCausalLM", text)
    assert "model.embed_tokens.weight" in text
    assert "OddForCausalLM" in error_of("bench", model)


def test_plan_shows_routing_as_one_op_unless_fusion_is_off():
    fused, plain = (output_of("inspect", MIXTRAL, "--plan", *flags) for flags in ([], ["--no-fuse"]))
    assert ("+route " in fused, "top_k" in fused) == (True, False)
    assert ("route " in plain, "top_k" in plain) == (False, True)


def test_plan_says_why_a_fusion_was_declined():
    assert "runs only plain ops" in output_of("inspect", MIXTRAL, "--plan", "--device", "reference")


@pytest.mark.parametrize("name", ["serve", "chat", "bench", "inspect"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (MIXTRAL.read_bytes()[:1000], "truncated"),
        (MIXTRAL.read_bytes()[:-1000], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS pointer"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "not a GGUF"),
    ],
    ids=["missing", "empty", "cut header", "cut weights", "pointer", "picture"],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, content, cause):
    path = tmp_path / "bad.gguf"
    if content is not None:
        path.write_bytes(content)
    error = error_of(name, "-m", path, *(["--port", 0] if name == "serve" else []))
    assert "bad.gguf" in error
    assert cause in error.replace(str(path), "")


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("kept", [None, 0, 0.5], ids=["missing", "empty", "cut"])
def test_a_bad_file_in_a_folder_is_named(tmp_path, file, kept):
    path = copy_model(tmp_path) / file
    content = path.read_bytes()
    path.unlink()
    if kept is not None:
        path.write_bytes(content[: int(kept * len(content))])
    assert file in error_of("bench", path.parent, *QUICK)


def test_no_damage_to_a_header_crashes(tmp_path):
    draw, original = random.Random(0), MIXTRAL.read_bytes()
    header_size = gguf.GGUFReader(MIXTRAL).data_offset
    statuses = set()
    for _ in range(60):
        damaged = bytearray(original)
        damaged[draw.randrange(header_size)] = draw.randrange(256)
        (tmp_path / "damaged.gguf").write_bytes(damaged)
        for arguments in (["inspect"], ["bench", *QUICK]):
            result = run(*arguments, "-m", tmp_path / "damaged.gguf")
            assert result.returncode == 0 or re.fullmatch(r"conclave: [^\n]+\n", result.stderr), result.stderr
            statuses.add(result.returncode)
    assert statuses == {0, 1}


def test_a_cached_repository_is_pulled_and_served_offline(tmp_path):
    repository = tmp_path / "hub" / "models--owner--tiny"
    snapshot = repository / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(snapshot.name)
    path = shutil.copy(MIXTRAL, snapshot / "tiny-BF16.gguf")
    env = environment(HF_HOME=str(tmp_path))
    assert (
        output_of("pull", "owner/tiny:BF16", env=env) == output_of("pull", "-hf", "owner/tiny", env=env) == f"{path}\n"
    )
    assert "owner/other" in error_of("pull", "owner/other", env=env)
    with serving("-hf", "owner/tiny", env=env) as server:
        assert server.complete().json["model"] == "owner/tiny"


@pytest.mark.parametrize("attention", [["-fa"], ["-fa", "on"], ["--flash-attn", "auto"], ["--flash-attn=off"]])
def test_a_llama_server_launch_line_works(attention):
    flags = ("-c", 64, "-c", 128, "-ngl", 99, "-np", 4, "-b", 2048, "-ub", 512, "-dev", "none", "--jinja", "-n", -1)
    with serving(*attention, "-m", MIXTRAL, *flags, "-a", "name", "--host", "127.0.0.1", "-s", -1) as server:
        assert [(model.id, model.max_model_len) for model in server.client().models.list()] == [("name", 128)]
        assert "steps: up to 512 tokens of 4 requests; speculation is on" in server.log


def test_the_plan_is_logged_and_follows_the_flags():
    flags = ("--cache-tokens", 4096, "--no-cache-prompt", "--spec-type", "none", "--metrics", "-cb", "-kvu")
    with serving(MODELS / "nemotron_h" / "model.gguf", *flags) as server:
        assert "with 1 thread, context " in server.log
        assert re.search(r"memory: up to .+ of .+ available: weights .+, cache .+, recurrent state ", server.log)
        assert re.search(r"cache: 4096 tokens in f16, \d+ snapshots; prefix reuse is off", server.log)
        assert "speculation is off" in server.log


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sevre"], "sevre"),
        (["chat"], "give a model"),
        (["bench"], "give a model"),
        (["pull"], "required"),
        (["pull", "no-owner"], "OWNER/REPO"),
        (["chat", "-m", MIXTRAL, "-hf", "a/b"], "not both"),
        (["chat", "-m", MIXTRAL, "--tmep", 1], "--tmep"),
        (["chat", "-m", MIXTRAL, "-ctkd", "q8_0"], "-ctkd"),
        (["chat", "-m", MIXTRAL, "-ctk", "q8_0"], "keys in q8_0 and values in f16 cannot be mixed"),
        (["bench", "-m", MIXTRAL, "-ctv", "q8_0"], "keys in f16 and values in q8_0 cannot be mixed"),
        (["chat", "-m", MIXTRAL, "-ctk", "q4_0", "-ctv", "q4_0"], 'f16 or q8_0, not "q4_0"'),
        (["chat", "-m", MIXTRAL, "--cache-tokens", -1], "--cache-tokens"),
        (["chat", "-m", MIXTRAL, "--spec-type", "ngram-mod,draft-mtp"], 'not "draft-mtp"'),
        (["bench", "-m", MIXTRAL, "--shared-prefix", 4], "requires --clients"),
        (["bench", "-m", MIXTRAL, "--clients", 2, "-d", 4], "excludes"),
        (["bench", "-m", MIXTRAL, "--clients", 2, "-n", 0], "neither -p nor -n"),
        (["bench", "-m", MIXTRAL, "--clients", 2, "-p", 8, "--shared-prefix", 9], "does not fit a prompt of 8"),
        (["chat", "-m", MIXTRAL, "-c", "many"], "--ctx-size"),
        (["chat", "-m", MIXTRAL, "-c"], "--ctx-size"),
        (["chat", "-m", MIXTRAL, "-ub", 0], "--ubatch-size"),
        (["chat", "-m", MIXTRAL, "--top-p", 2], "top_p"),
        (["chat", "-m", MIXTRAL, "--device", "abacus"], "abacus"),
        (["serve", "-m", MIXTRAL, "--port", 70000], "--port"),
        (["serve", "-m", MIXTRAL, "--port", 0, "--api-key", ""], "--api-key"),
        (["serve", "-m", MIXTRAL, "--port", 0, "--api-key", ","], "--api-key"),
        (["bench", "-m", MIXTRAL, "-p", "8,-1"], "--n-prompt"),
        (["bench", "-m", MIXTRAL, "-p", ","], "--n-prompt"),
        (["bench", "-m", MIXTRAL, "-b", ","], "--batch-size"),
        (["bench", "-m", MIXTRAL, "-p", 0, "-n", 0], "nothing to time"),
        (["bench", "-m", MIXTRAL, "-np", 0], "--parallel"),
        (["bench", "-m", MIXTRAL, "-np", 9, "-b", 8], "cannot hold 9 streams"),
        (["bench", "-m", MIXTRAL, "-o", "xml"], "--output"),
        (["bench", "-m", MIXTRAL, "-p", "8-4"], "8-4 does not rise"),
        (["bench", "-m", MIXTRAL, "-p", "0-8*2"], "does not rise"),
        (["bench", "-m", MIXTRAL, "-p", "1-8+0"], "does not rise"),
        (["bench", "-m", MIXTRAL, "-p", "1-8/2"], '--n-prompt: "1-8/2" is not'),
        (["bench", "-m", MIXTRAL, "-t", "1-99999999999"], "--threads"),
        (["bench", "-m", MIXTRAL, "-p", "1-9999999"], "up to 4096 values"),
        (["bench", "-m", MIXTRAL, "-p", "1-4000", "-d", "1-4000"], "over 100000 combinations"),
        (["bench", "-m", MIXTRAL, "-pg", 8], "-pg takes two numbers"),
        (["bench", "-m", MIXTRAL, "-pg", "8,4", "--clients", 2], "excludes"),
        (["bench", "-m", MIXTRAL, "--flash-attn=2"], "on, off or auto"),
        (["bench", "-m", MIXTRAL, "-nkvo", "0,1"], "--no-kv-offload 1 cannot apply: all but the"),
        (["bench", "-m", MIXTRAL, "-ts", "1/1"], "no flag -ts"),
    ],
)
def test_a_bad_command_line_is_explained(arguments, cause):
    assert cause in error_of(*arguments)


def test_version_and_help():
    assert re.fullmatch(r"conclave \d+\.\d+\.\d+\n", output_of("--version"))
    assert output_of() == output_of("--help")
    for name in ("serve", "chat", "bench", "perplexity", "inspect", "pull"):
        text = output_of(name, "--help")
        assert "-hf," in text
        assert f"\n  conclave {name} " in text
