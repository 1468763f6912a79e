"""Make testdata/{llama,qwen3,qwen35,qwen35moe}-tiny; see testdata/README.md.

    python tools/reference/tiny_models.py LLAMA_CPP_SOURCE testdata

Needs torch, transformers 5.17, sentencepiece, and the source of llama.cpp v0.9.0,
whose converter writes the GGUF files.
"""

import argparse
import hashlib
import json
import math
import runpy
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tiny_draft
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_tokenizer import END_OF_TEXT, END_OF_TURN, write_tokenizer

CASES = {"short": 11, "long": 71}
# The least gap between the logits of the last expert chosen and the first left out.
# It is wide enough for an F16 key/value cache to make the same choices.
EXPERT_MARGIN = 0.05


@dataclass(frozen=True)
class Recipe:
    """What sets one tiny model apart."""

    pre: str
    config: dict[str, Any]
    # The config.json of a vision-language model that wraps `config`.
    wrapper: dict[str, Any] | None = None


def hybrid(layers: int, interval: int, rotary: float, mrope: list[int]) -> Any:
    """Return the settings that qwen35 and qwen35moe have in common."""
    kinds = ["linear_attention"] * (interval - 1) + ["full_attention"]
    return {
        "num_hidden_layers": layers,
        "mtp_num_hidden_layers": 1,
        # llama.cpp also uses this in DeltaNet's L2 norm, where transformers has 1e-6.
        "rms_norm_eps": 1e-6,
        "full_attention_interval": interval,
        "layer_types": (kinds * layers)[:layers],
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": rotary,
            "mrope_section": mrope,
            "mrope_interleaved": True,
        },
    }


RECIPES = {
    "llama": Recipe(
        "llama-bpe",
        {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": 367,
            "num_hidden_layers": 2,
            "hidden_size": 96,
            "intermediate_size": 128,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 40,
            "rope_theta": 5000.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
            "tie_word_embeddings": False,
        },
    ),
    "qwen3": Recipe(
        "qwen2",
        {
            "architectures": ["Qwen3ForCausalLM"],
            "model_type": "qwen3",
            "vocab_size": 373,
            "num_hidden_layers": 3,
            "hidden_size": 64,
            "intermediate_size": 160,
            "num_attention_heads": 6,
            "num_key_value_heads": 2,
            "head_dim": 48,
            "rope_theta": 1e6,
            "tie_word_embeddings": True,
        },
    ),
    "qwen35": Recipe(
        "qwen35",
        {
            "model_type": "qwen3_5_text",
            "vocab_size": 379,
            "hidden_size": 64,
            "intermediate_size": 96,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 32,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 32,
            "linear_value_head_dim": 32,
            "linear_conv_kernel_dim": 4,
            "tie_word_embeddings": True,
        }
        | hybrid(4, 2, 0.5, [3, 3, 2]),
        {
            "architectures": ["Qwen3_5ForConditionalGeneration"],
            "model_type": "qwen3_5",
            "tie_word_embeddings": True,
            "vision_config": {"model_type": "qwen3_5", "depth": 1},
        },
    ),
    "qwen35moe": Recipe(
        "qwen35",
        {
            "architectures": ["Qwen3_5MoeForCausalLM"],
            "model_type": "qwen3_5_moe_text",
            "vocab_size": 371,
            "hidden_size": 64,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 48,
            "linear_num_key_heads": 3,
            "linear_num_value_heads": 6,
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
            "linear_conv_kernel_dim": 3,
            "num_experts": 7,
            "num_experts_per_tok": 3,
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 96,
            "tie_word_embeddings": False,
        }
        | hybrid(3, 2, 0.25, [2, 2, 2]),
    ),
}


def draw(name: str, shape: tuple[int, ...], norm_mean: float, rng: Any) -> Any:
    """Draw a parameter at a scale where no gate or softmax is flat or saturated."""
    noise = rng.standard_normal(shape)
    if name.endswith("A_log"):
        return rng.uniform(-3.0, 0.5, shape)
    if name.endswith("linear_attn.norm.weight"):
        return 1 + 0.3 * noise
    if "norm" in name:
        return norm_mean + 0.3 * noise
    if name.endswith(("dt_bias", "conv1d.weight")):
        return 0.6 * noise
    gain = 3.0 if name.endswith("mlp.gate.weight") else 1.5
    if name.endswith(("o_proj.weight", "out_proj.weight")) or "down_proj" in name:
        gain = 0.4
    return gain / math.sqrt(shape[-1]) * noise


def write_json(path: Path, value: Any) -> None:
    """Write `value` with one line for each of its keys."""
    lines = [f" {json.dumps(k)}: {json.dumps(v)}" for k, v in value.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_checkpoint(folder: Path, recipe: Recipe, rng: Any) -> None:
    """Write a Hugging Face checkpoint with random weights."""
    tokenizer = write_tokenizer(folder, recipe.pre)
    eos = [tokenizer.token_to_id(text) for text in (END_OF_TURN, END_OF_TEXT)]
    # The default epsilon is large so that leaving it out shows.
    text = {"max_position_embeddings": 4096, "rms_norm_eps": 1e-3} | recipe.config
    config = recipe.wrapper | {"text_config": text} if recipe.wrapper else text
    write_json(folder / "config.json", config)
    sampling = {"temperature": 0.7, "top_k": 20, "top_p": 0.8}
    write_json(
        folder / "generation_config.json",
        {"do_sample": True, "eos_token_id": eos, "repetition_penalty": 1.05} | sampling,
    )

    settings = transformers.AutoConfig.from_pretrained(folder).get_text_config()
    model = transformers.AutoModelForCausalLM.from_config(settings)
    norm_mean = 0.0 if "layer_types" in text else 1.0
    weights = {
        name: torch.tensor(draw(name, tuple(p.shape), norm_mean, rng)).bfloat16()
        for name, p in model.named_parameters()
    }
    if recipe.wrapper:
        prefix = "model.language_model."
        weights = {k.replace("model.", prefix, 1): v for k, v in weights.items()}
        weights["model.visual.pos_embed.weight"] = torch.ones(2, 32).bfloat16()
    if "mtp_num_hidden_layers" in text:
        own = rng.spawn(1)[0]
        for name, p in tiny_draft.new_layer(model.model).named_parameters():
            values = draw(name, tuple(p.shape), norm_mean, own)
            weights["mtp." + name] = torch.tensor(values).bfloat16()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def run(model: Any, tokens: list[int]) -> tuple[Any, float]:
    """Return every position's logits, and the narrowest choice of experts."""
    gaps = [math.inf]

    def note_gap(router: Any, _: Any, output: Any) -> None:
        ranked = output[0].sort(descending=True).values
        gap = ranked[:, router.top_k - 1] - ranked[:, router.top_k]
        gaps.append(gap.min().item())

    routers = [m for name, m in model.named_modules() if name.endswith("mlp.gate")]
    hooks = [router.register_forward_hook(note_gap) for router in routers]
    logits = model(torch.tensor([tokens]), use_cache=False).logits[0]
    for hook in hooks:
        hook.remove()
    return logits.numpy(), min(gaps)


def reference_cases(folder: Path, rng: Any) -> dict[str, Any]:
    """Write expected.f32, and return the entries that point into it."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    if report["missing_keys"]:
        sys.exit(f"{folder} lacks {report['missing_keys']}")
    cases: dict[str, Any] = {}
    floats = bytearray()

    def store(logits: Any) -> dict[str, Any]:
        place = {"offset": len(floats), "shape": logits.shape}
        floats.extend(logits.astype("<f4").tobytes())
        return {"logits": place}

    for name, length in CASES.items():
        tokens: list[int] = []
        while len(tokens) < length:
            longer = [*tokens, int(rng.integers(model.config.vocab_size))]
            if run(model, longer)[1] >= EXPERT_MARGIN:
                tokens = longer
        cases[name] = {"tokens": tokens} | store(run(model, tokens)[0])
    entries: dict[str, Any] = {"cases": cases}
    weights = load_file(folder / "model.safetensors")
    if own := {k[4:]: v for k, v in weights.items() if k.startswith("mtp.")}:
        layer, drafted = tiny_draft.new_layer(model.model), {}
        layer.load_state_dict(own)
        for name, case in cases.items():
            entry, logits = tiny_draft.draft(model, layer, case["tokens"])
            drafted[name] = entry | store(logits)
        entries["mtp"] = {"whole": drafted}
    (folder / "expected.f32").write_bytes(floats)
    return entries


def convert(source: Path, folder: Path, pre: str, kind: str, out: Path) -> None:
    """Run llama.cpp's converter, which must be told `pre`: it knows it by a hash."""
    script = str(source / "convert_hf_to_gguf.py")
    argv = [script, str(folder), "--outtype", kind, "--outfile", str(out)]
    argv += ["--model-name", folder.name]
    with (
        mock.patch("sys.argv", argv),
        mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value=pre),
    ):
        runpy.run_path(script, run_name="__main__")


def q8_0_digests(source: Path, folder: Path, pre: str) -> dict[str, str]:
    """Return a digest of each tensor that llama.cpp's converter stores as Q8_0."""
    import gguf  # The copy in `source`.

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "q8_0.gguf"
        convert(source, folder, pre, "q8_0", path)
        return {
            tensor.name: hashlib.sha256(tensor.data.tobytes()).hexdigest()[:16]
            for tensor in gguf.GGUFReader(path).tensors
            if tensor.tensor_type.name == "Q8_0"
        }


def main() -> None:
    """Write each model's folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="LLAMA_CPP_SOURCE")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    sys.path[:0] = [str(args.source), str(args.source / "gguf-py")]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    versions = f"transformers {transformers.__version__}, torch {torch.__version__}"
    for seed, (arch, recipe) in enumerate(RECIPES.items()):
        folder = args.out / f"{arch}-tiny"
        folder.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(seed)
        write_checkpoint(folder, recipe, rng)
        convert(args.source, folder, recipe.pre, "bf16", folder / "model.gguf")
        expected = {
            "reference": f"{versions}, float32",
            "files": {"shards": ["model.gguf"], "floats": "expected.f32"},
            **reference_cases(folder, rng),
            "q8_0": q8_0_digests(args.source, folder, recipe.pre),
        }
        write_json(folder / "expected.json", expected)


if __name__ == "__main__":
    main()
