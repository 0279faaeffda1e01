import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MIXTRAL, MODELS, serving
from made_models import byte_token, expected

EOS = 292


@pytest.mark.parametrize("family", ["llama", "mixtral", "gpt_oss", "granitemoe"])
@pytest.mark.parametrize(("file", "flags"), [("model.gguf", []), ("hf", ["--no-fuse", "-b", 64, "-ub", 7])])
def test_both_routes_agree_with_transformers(family, file, flags):
    case = expected(family)
    with serving("-m", MODELS / family / file, "--device", "reference", *flags) as server:
        greedy = {"model": "any", "temperature": 0, "max_tokens": len(case["greedy"]["tokens"])}
        choice = server.client().completions.create(prompt=case["text"], logprobs=0, **greedy).choices[0]
        assert choice.text == case["greedy"]["text"]
        assert choice.logprobs.token_logprobs == pytest.approx(case["greedy"]["logprobs"], abs=0.01)

        chat = case["chat"]
        reply = server.client().chat.completions.create(messages=chat["messages"], logprobs=True, **greedy)
        assert reply.usage.prompt_tokens == len(chat["prompt"])
        assert reply.choices[0].message.content == chat["greedy"]["text"]
        scores = [entry.logprob for entry in reply.choices[0].logprobs.content]
        assert scores == pytest.approx(chat["greedy"]["logprobs"], abs=0.01)


def test_reply_has_usage_and_timings(server):
    reply = server.client().completions.create(model="any", prompt=[1, 2, 3], max_tokens=5, temperature=0)
    assert (reply.object, reply.model, reply.choices[0].finish_reason) == ("text_completion", "tiny", "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (3, 5, 8)
    assert (reply.timings["prompt_n"], reply.timings["predicted_n"]) == (3, 5)
    assert reply.timings["predicted_per_second"] == pytest.approx(4000 / reply.timings["predicted_ms"])
    assert reply.choices[0].logprobs is None


def test_every_form_of_one_prompt_gives_the_same_reply(server):
    case = expected("mixtral")
    forms = [case["text"], [case["text"]], case["prompt"], [case["prompt"]]]
    assert len({tuple(server.tokens(form)) for form in forms}) == 1


def test_stream_ends_with_finish_then_usage_then_done(server):
    *body, finish, usage = server.complete(stream=True, stream_options={"include_usage": True}).chunks()
    assert [chunk["choices"][0]["finish_reason"] for chunk in body] == [None] * len(body)
    assert finish["choices"][0]["finish_reason"] == "length"
    assert all(chunk["usage"] is None and chunk["id"] == usage["id"] for chunk in [*body, finish])
    assert (usage["choices"], usage["usage"]["completion_tokens"], usage["timings"]["predicted_n"]) == ([], 8, 8)

    plain = server.complete(stream=True).chunks()
    assert all(chunk["choices"] and "usage" not in chunk for chunk in plain)
    assert "timings" in plain[-1]


@pytest.mark.parametrize("seed", range(20))
def test_streamed_equals_whole_for_any_stops(server, seed):
    draw = random.Random(seed)
    fields = {"temperature": 1.5, "seed": seed, "max_tokens": 40, "ignore_eos": True, "logprobs": 2}
    full = server.text(**fields)
    start = draw.randrange(len(full))
    real, decoy = full[start : start + draw.randint(1, 4)], full[draw.randrange(len(full)) :][:3] + "never"
    stops = [decoy, real] if seed % 4 else [decoy]

    whole = server.complete(stop=stops, **fields).json["choices"][0]
    cut = (full[: full.index(real)], "stop") if real in stops else (full, "length")
    assert (whole["text"], whole["finish_reason"]) == cut
    parts = [chunk["choices"][0] for chunk in server.complete(stop=stops, stream=True, **fields).chunks()]
    assert ("".join(part["text"] for part in parts), parts[-1]["finish_reason"]) == cut
    for name, values in whole["logprobs"].items():
        assert [value for part in parts if part["logprobs"] for value in part["logprobs"][name]] == values


def test_logprobs_are_raw_and_include_the_chosen_token(server):
    fields = {"max_tokens": 1, "return_tokens_as_token_ids": True}
    top = server.complete(logprobs=20, **fields).json["choices"][0]["logprobs"]["top_logprobs"][0]
    assert len(top) == 20
    assert list(top.values()) == sorted(top.values(), reverse=True)
    best, rare = list(top)[0], list(top)[-1]
    forced = server.complete(logprobs=1, temperature=0.3, logit_bias={rare.split(":")[1]: 100}, **fields)
    scores = forced.json["choices"][0]["logprobs"]
    assert (scores["tokens"], scores["token_logprobs"]) == ([rare], [top[rare]])
    assert scores["top_logprobs"] == [{best: top[best], rare: top[rare]}]


def test_parts_of_characters_keep_their_bytes(thinker):
    choice = thinker.complete("Done", logprobs=0).json["choices"][0]
    assert choice["text"] == " 😀"
    assert choice["logprobs"]["tokens"] == [
        " ",
        r"bytes:\xf0",
        r"bytes:\x9f",
        r"bytes:\x98",
        r"bytes:\x80",
        "<|im_end|>",
    ]
    assert choice["logprobs"]["text_offset"] == [0, 1, 1, 1, 1, 2]
    assert thinker.text("Done", max_tokens=3) == " \ufffd"


def test_a_seed_repeats_and_no_seed_does_not(server):
    def sample(seed):
        return server.tokens(temperature=2, max_tokens=24, ignore_eos=True, seed=seed)

    assert sample(7) == sample(7) != sample(8)
    assert sample(2**64 - 1) == sample(2**64 - 1)
    assert sample(-1) != sample(-1)
    assert sample(None) != sample(None)


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_k": 1.0}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_can_leave_only_the_best_token(server, narrow):
    assert server.tokens(temperature=5, seed=1, **narrow) == server.tokens() != server.tokens(temperature=5, seed=1)


@pytest.mark.parametrize("name", ["presence_penalty", "frequency_penalty", "repeat_penalty", "repetition_penalty"])
def test_each_penalty_ends_a_loop(server, name):
    looping = {"logit_bias": {str(byte_token(ord("z"))): 50}, "max_tokens": 4}
    assert server.text(**looping) == "zzzz"
    assert server.text(**looping, **{name: 1000}).count("z") == 1


def test_logit_bias_bans_in_both_spellings(server):
    best = server.tokens()[0]
    assert best not in server.tokens(logit_bias={str(best): -100})
    assert best not in server.tokens(logit_bias=[[best, False]])


def test_end_of_sequence_stops_unless_ignored(server):
    ended = server.complete(logit_bias={EOS: 100}).json
    assert (ended["choices"][0]["text"], ended["choices"][0]["finish_reason"]) == ("", "stop")
    assert server.tokens(logit_bias={EOS: 100}, ignore_eos=True) == [EOS] * 8


def test_token_limits(server):
    def count(**fields):
        return server.complete([1] * 200, ignore_eos=True, **fields).json["usage"]["completion_tokens"]

    assert count(max_tokens=0) == 0
    assert count(max_tokens=9, max_completion_tokens=3) == 3
    assert count(max_tokens=32000) == count(max_tokens=None) == count(max_tokens=-1) == 256 - 200


def test_flags_are_defaults_that_a_request_overrides(server):
    with serving("-m", MIXTRAL, "--temp", 2, "-s", 5, "-n", 6, "--top-k", 9, "--min-p", 0, "--top-p", 1) as other:
        same = {"temperature": 2, "seed": 5, "max_tokens": 6, "top_k": 9, "min_p": 0, "top_p": 1}
        assert other.tokens(temperature=None, max_tokens=None) == server.tokens(**same)
        assert other.tokens() == server.tokens()


def test_results_are_the_same_among_other_traffic(server):
    def scores(length):
        return server.complete(list(range(length)), logprobs=3, max_tokens=12).json["choices"][0]

    lengths = range(1, 120, 5)
    with ThreadPoolExecutor(len(lengths)) as pool:
        assert list(pool.map(scores, lengths)) == [scores(length) for length in lengths]
