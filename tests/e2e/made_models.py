"""Variants of the fixture models, for behaviour that random weights do not show."""

import json
import shutil
import struct

import numpy as np
from harness import MODELS

# The reciting model needs these flags: where a token has two successors, the penalty moves it on to the second.
RECITE = ("--temp", 0, "--presence-penalty", 8)
TABLE_WIDTH, TABLE_INNER = 320, 32


def expected(family):
    return json.loads((MODELS / family / "expected.json").read_text())


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def copy_model(folder, family="mixtral"):
    return shutil.copytree(MODELS / family / "hf", folder / family)


def with_template(folder, template):
    model = copy_model(folder)
    edit_json(model / "tokenizer_config.json", chat_template=template)
    return model


def byte_token(byte):
    """GPT-2's order: the printable bytes, then the others."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return (printable + [other for other in range(256) if other not in printable]).index(byte)


def write_safetensors(path, tensors):
    header, data = {}, bytearray()
    for name, values in tensors.items():
        raw = values.astype("<f4").tobytes()
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_table(model, head, embedding):
    """The weights of a model whose one layer adds nothing."""
    width, inner = TABLE_WIDTH, TABLE_INNER
    tensors = {"model.embed_tokens.weight": embedding, "lm_head.weight": head, "model.norm.weight": np.ones(width)}
    for name in ("input_layernorm", "post_attention_layernorm"):
        tensors[f"model.layers.0.{name}.weight"] = np.ones(width)
    for name in ("self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up"):
        tensors[f"model.layers.0.{name}_proj.weight"] = np.zeros((inner, width))
    for name in ("self_attn.o", "mlp.down"):
        tensors[f"model.layers.0.{name}_proj.weight"] = np.zeros((width, inner))
    write_safetensors(model / "model.safetensors", tensors)


def reciting_model(folder, script, poison=None):
    """A model that answers a final newline with `script`, then stops.

    Each entry is one token: a string or a byte. Its layer adds nothing, so its head is a table of successors.
    The byte `poison` has an embedding of NaN.
    """
    model = copy_model(folder, "gpt_oss")  # For its tokenizer, which has Harmony's markers.
    added = json.loads((model / "tokenizer.json").read_text())["added_tokens"]
    ids = {token["content"]: token["id"] for token in added}
    for piece in script:
        if isinstance(piece, str) and piece not in ids:
            ids[piece] = max(ids.values()) + 1
            added.append(added[0] | {"id": ids[piece], "content": piece, "special": False})
    edit_json(model / "tokenizer.json", added_tokens=added)

    width = TABLE_WIDTH
    tokens = [ids[piece] if isinstance(piece, str) else byte_token(piece) for piece in [10, *script, "<|im_end|>"]]
    head, embedding = np.zeros((width, width)), np.eye(width)
    for token, successor in zip(tokens, tokens[1:], strict=False):
        head[successor, token] = (100 - 5 * np.count_nonzero(head[:, token])) / np.sqrt(width)
    if poison is not None:
        embedding[byte_token(poison)] = np.nan
    write_table(model, head, embedding)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "num_hidden_layers": 1,
        "hidden_size": width,
        "num_attention_heads": 1,
        "head_dim": TABLE_INNER,
        "max_position_embeddings": 512,
        "eos_token_id": ids["<|im_end|>"],
    }
    (model / "config.json").write_text(json.dumps(config))
    return model


def thinking_model(folder):
    """Reasons "Pondering", then answers "Done 😀", a byte at a time."""
    thought = ["<|channel|>", "analysis", "<|message|>", "Pondering", "<|end|>"]
    return reciting_model(folder, [*thought, "<|start|>", "final", "<|message|>", "Done", *" 😀".encode()])


def many_experts_model(folder, layers, experts, weights=np.zeros):
    """A Mixtral whose layers add nothing, unless `weights` makes tensors of other values."""
    model = copy_model(folder)
    width, vocabulary = 32, json.loads((model / "config.json").read_text())["vocab_size"]
    shapes = {"model.embed_tokens": (vocabulary, width), "lm_head": (vocabulary, width), "model.norm": (width,)}
    for layer in (f"model.layers.{index}" for index in range(layers)):
        shapes |= {f"{layer}.{name}_layernorm": (width,) for name in ("input", "post_attention")}
        shapes |= {f"{layer}.self_attn.{name}_proj": (width, width) for name in "qkvo"}
        shapes[f"{layer}.block_sparse_moe.gate"] = (experts, width)
        for expert in range(experts):
            shapes |= {f"{layer}.block_sparse_moe.experts.{expert}.w{part}": (width, width) for part in "123"}
    tensors = {f"{name}.weight": weights(shape) for name, shape in shapes.items()}
    write_safetensors(model / "model.safetensors", tensors)
    sizes = {"hidden_size": width, "intermediate_size": width, "head_dim": width, "num_local_experts": experts}
    edit_json(model / "config.json", **sizes, num_hidden_layers=layers, num_attention_heads=1, num_key_value_heads=1)
    return model
