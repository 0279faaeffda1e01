#!/usr/bin/env python3
"""Rewrites a dense Llama-family folder as a Mixtral checkpoint that computes the same logits.

Each expert is the layer's MLP with its hidden units in another order, and the router is random. The routing weights
sum to one, so any choice of experts gives the dense result, while mixing up two experts' matrices does not.
Needs the `torch` and `safetensors` packages.
"""

import argparse
import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

TOKENIZER_FILES = ("tokenizer*", "special_tokens_map.json", "chat_template.*", "generation_config.json")


def convert(dense: Path, output: Path, experts: int, top_k: int, seed: int = 0) -> None:
    if not 1 <= top_k <= experts:
        raise ValueError(f"cannot choose {top_k} of {experts} experts")
    if output.resolve() == dense.resolve():
        raise ValueError("the output would overwrite the dense model")
    config = json.loads((dense / "config.json").read_text("utf-8-sig"))
    if config.get("model_type") not in ("llama", "mistral") or config.get("mlp_bias") or config.get("attention_bias"):
        raise ValueError(f"{dense} is not a Llama or Mistral model without biases")
    tensors = {name: tensor for file in dense.glob("model*.safetensors") for name, tensor in load_file(file).items()}
    if not tensors:
        raise ValueError(f"{dense} has no model*.safetensors")

    random = torch.Generator().manual_seed(seed)
    for layer in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{layer}"
        gate, up, down = (tensors.pop(f"{prefix}.mlp.{part}_proj.weight") for part in ("gate", "up", "down"))
        inner, width = gate.shape
        router = torch.randn(experts, width, generator=random) / width**0.5
        tensors[f"{prefix}.block_sparse_moe.gate.weight"] = router.to(gate.dtype)
        for expert in range(experts):
            order = torch.randperm(inner, generator=random)
            for name, weight in (("w1", gate[order]), ("w3", up[order]), ("w2", down[:, order])):
                tensors[f"{prefix}.block_sparse_moe.experts.{expert}.{name}.weight"] = weight.contiguous()

    # Mixtral's defaults for these differ from Llama's.
    defaults = {"num_key_value_heads": config["num_attention_heads"], "rms_norm_eps": 1e-6}
    if "rope_parameters" not in config:
        defaults["rope_theta"] = 10000.0
    config = defaults | config | {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
    config |= {"num_local_experts": experts, "num_experts_per_tok": top_k}
    output.mkdir(parents=True, exist_ok=True)
    (output / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    save_file(tensors, output / "model.safetensors", {"format": "pt"})
    for pattern in TOKENIZER_FILES:
        for file in dense.glob(pattern):
            shutil.copyfile(file, output / file.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dense", type=Path, help="a Hugging Face model folder")
    parser.add_argument("output", type=Path, help="the folder to write")
    parser.add_argument("--experts", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--top-k", type=int, default=2, help="experts per token; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    try:
        convert(args.dense, args.output, args.experts, args.top_k, args.seed)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()
