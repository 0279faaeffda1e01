"""conclave perplexity: its figures, its chunks, and the files that it reads."""

import json
import re

import numpy as np
import pytest
from harness import MIXTRAL, MODELS, error_of, output_of, serving
from made_models import TABLE_WIDTH, byte_token, copy_model, edit_json, expected, reciting_model, write_table

STORY = "\n".join([expected("mixtral")["text"], "Café 😀 <|im_end|> 1234."] * 4)


@pytest.fixture
def story(tmp_path):
    path = tmp_path / "story.txt"
    path.write_text(STORY + "\n")
    return path


def scores(model, file, *flags):
    return json.loads(output_of("perplexity", model, "-f", file, "-t", 1, "-c", 64, "-o", "json", *flags))


def with_error(samples):
    return np.mean(samples), np.std(samples, ddof=1) / np.sqrt(len(samples))


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "nemotron_h", "deepseek_v3"])
def test_it_scores_the_second_half_of_each_whole_chunk_as_the_server_would(family, story):
    model = MODELS / family / "model.gguf"
    with serving(model) as server:
        tokens = server.post("/tokenize", content=STORY, parse_special=False).json["tokens"]
        chunks = [tokens[start : start + 75] for start in range(0, len(tokens) - 74, 75)]
        choices = server.complete(chunks, echo=True, logprobs=0, max_tokens=0).json["choices"]
    mean, error = with_error([-score for choice in choices for score in choice["logprobs"]["token_logprobs"][38:]])
    result = scores(model, story, "-c", 75)
    assert (result["n_chunks"], result["n_scored"]) == (len(chunks), 37 * len(chunks))
    assert result["perplexity"] == pytest.approx(np.exp(mean), rel=1e-5)
    assert result["perplexity_error"] == pytest.approx(np.exp(mean) * error, rel=1e-4)
    assert scores(model, story, "-c", 75, "-b", 7, "-t", 3) == result


def test_a_chunk_starts_with_the_token_that_starts_a_text(tmp_path, story):
    model, start = copy_model(tmp_path), {"id": "<|endoftext|>", "ids": [290], "tokens": ["<|endoftext|>"]}
    single = [{"SpecialToken": {"id": start["id"], "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    template = {"type": "TemplateProcessing", "single": single, "special_tokens": {start["id"]: start}}
    edit_json(model / "tokenizer.json", post_processor=template)
    with serving(model) as server:
        tokens = server.post("/tokenize", content=STORY, parse_special=False).json["tokens"]
        chunks = [[290, *tokens[:7]], [290, *tokens[8:15]]]
        choices = server.complete(chunks, echo=True, logprobs=0, max_tokens=0).json["choices"]
    loss = -np.mean([choice["logprobs"]["token_logprobs"][5:] for choice in choices])
    assert scores(model, story, "-c", 8, "--chunks", 2)["perplexity"] == pytest.approx(np.exp(loss), rel=1e-5)


def test_the_figures_against_a_reference_are_those_of_the_two_distributions(tmp_path):
    random = np.random.default_rng(0)
    wanted = random.normal(0, 3, (TABLE_WIDTH, TABLE_WIDTH))
    tables = {"model": wanted + random.normal(0, 1, wanted.shape), "reference": wanted}
    models = {name: reciting_model(tmp_path / name, []) for name in tables}
    for name, logits in tables.items():
        write_table(models[name], logits.T / np.sqrt(TABLE_WIDTH), np.eye(TABLE_WIDTH) * 100)
    text = "".join(random.choice(list("#%&@*+<=>"), 600))  # No merge joins these.
    (tmp_path / "text").write_text(text)
    tokens = np.array([byte_token(ord(character)) for character in text])
    q, p = ((each - np.log(np.exp(each).sum(1, keepdims=True)))[tokens[300:-1]] for each in tables.values())
    divergences = (np.exp(p) * (p - q)).sum(1)
    own, theirs = (-each[np.arange(299), tokens[301:]] for each in (q, p))

    result = scores(models["model"], tmp_path / "text", "--reference", models["reference"], "-c", 600)
    for key, samples in {"kl_divergence": divergences, "same_top": p.argmax(1) == q.argmax(1)}.items():
        assert (result[key], result[f"{key}_error"]) == pytest.approx(with_error(samples), rel=1e-4)
    for key, losses in {"perplexity": own, "reference_perplexity": theirs, "perplexity_ratio": own - theirs}.items():
        mean, error = with_error(losses)
        assert (result[key], result[f"{key}_error"]) == pytest.approx([np.exp(mean), np.exp(mean) * error], rel=1e-4)
    ranked = [result[f"kl_divergence_{rank}"] for rank in ("p50", "p99", "max")]
    assert ranked == pytest.approx(np.percentile(divergences, [50, 99, 100], method="inverted_cdf"), rel=1e-4)


def test_a_model_differs_from_itself_only_by_the_flags_that_the_reference_does_without(story):
    same = scores(MIXTRAL, story, "--reference", MIXTRAL)
    assert (same["kl_divergence_max"], same["same_top"], same["perplexity_ratio"]) == (0, 1, 1)
    rounded = scores(MIXTRAL, story, "--reference", MIXTRAL, "-ctk", "q8_0", "-ctv", "q8_0")
    assert rounded["reference_perplexity"] == same["perplexity"]
    assert 0 < rounded["kl_divergence_p50"] < 0.01


def test_the_text_report_names_both_models_and_their_devices(story):
    flags = ("-f", story, "-c", 16, "--chunks", 2, "-ngl", 99, "-fa", "on", "--reference-device", "reference")
    text = output_of("perplexity", "-m", MIXTRAL, "--reference", MIXTRAL.parent / "hf", *flags)
    assert re.match(
        r"model +model.gguf on cpu.*\nreference +hf on reference\nscored tokens +14 in 2 chunks of 16\n", text
    )
    assert re.search(r"\nKL divergence, mean +0\.00\d{4} ± 0\.\d{6}\n", text)


@pytest.mark.parametrize("saved", ["\ufeff" + STORY, (STORY + "\n").replace("\n", "\r\n"), STORY.replace("\n", "\r")])
def test_a_byte_order_mark_and_line_ends_change_nothing(tmp_path, story, saved):
    (tmp_path / "saved.txt").write_bytes(saved.encode())
    assert scores(MIXTRAL, tmp_path / "saved.txt") == scores(MIXTRAL, story)


def test_only_the_start_of_a_long_file_is_read_for_a_few_chunks(tmp_path, story):
    (tmp_path / "long.txt").write_bytes(STORY.encode() * 200 + b"\xff")
    assert scores(MIXTRAL, tmp_path / "long.txt", "--chunks", 2) == scores(MIXTRAL, story, "--chunks", 2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has 0 tokens, and one chunk needs 512"),
        (b"###\n", "has 3 tokens"),
        ("one\r\ncafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("one".encode("utf-16"), "line 1 is not UTF-8"),
        ("one".encode("utf-16-le"), "line 1 is not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_scored_is_explained(tmp_path, content, cause):
    (tmp_path / "bad.txt").write_bytes(content)
    assert re.search(rf"bad\.txt.* {cause}", error_of("perplexity", MIXTRAL, "-f", tmp_path / "bad.txt"))


def test_a_reference_with_another_vocabulary_is_refused(tmp_path, story):
    flags = ("perplexity", MIXTRAL, "-f", story, "-c", 8, "--reference")
    assert re.search(r"different vocabularies: \d+ tokens and 320", error_of(*flags, reciting_model(tmp_path, [])))
    path = copy_model(tmp_path) / "tokenizer.json"
    pieces = json.loads(path.read_text())["model"]
    edit_json(path, model=pieces | {"vocab": pieces["vocab"] | {"!": 2, "#": 0}})
    assert 'different vocabularies: token 0 is "!" and "#"' in error_of(*flags, path.parent)


def test_logits_that_are_not_finite_give_no_figure(tmp_path):
    (tmp_path / "text").write_text("#" * 8)
    model = reciting_model(tmp_path, [], poison=ord("#"))
    assert "not finite" in error_of("perplexity", model, "-f", tmp_path / "text", "-c", 8)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-f", "missing.txt"], "cannot open missing.txt"),
        (["-c", 0], "--ctx-size"),
        (["--kl-divergence-base", "logits.kld", "--kl-divergence"], "with --reference"),
        (["--reference-device", "cpu"], "requires --reference"),
    ],
)
def test_a_bad_command_line_is_explained(story, flags, cause):
    assert cause in error_of("perplexity", MIXTRAL, "-f", story, *flags)
