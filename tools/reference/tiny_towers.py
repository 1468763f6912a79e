"""Make testdata/{qwen35,qwen35moe}-vision; see testdata/README.md.

    python tools/reference/tiny_towers.py testdata

Needs torch, transformers 5.17, pillow and gguf.
"""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from tiny_models import write_json
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import (
    Qwen2VLImageProcessorPil,
)

# These vocabularies have no pad of their own, so <|fim_pad|> stands in.
PAD = 363
MEAN, STD = [0.48, 0.45, 0.41], [0.27, 0.26, 0.28]
LEAST_TOKENS, MOST_TOKENS = 10, 30
# A number is so many tokens of text, and a name one of qwen4exp-vision's pictures.
CASES: dict[str, list[int | str]] = {
    "one_image": [3, "exact", 9],
    "three_images": ["large", 1, "small", 14, "other", 2],
}
GREEDY_STEPS = 6
# The least gap between a chosen expert or token and the next, as in tiny_models.py.
MARGIN = 0.02
MODULES = {
    "patch_embed.proj": "v.patch_embd",
    "pos_embed": "v.position_embd",
    "merger.norm": "v.post_ln",
    "merger.linear_fc1": "mm.0",
    "merger.linear_fc2": "mm.2",
    "blocks": "v.blk",
    "norm1": "ln1",
    "norm2": "ln2",
    "attn.qkv": "attn_qkv",
    "attn.proj": "attn_out",
    "mlp.linear_fc1": "ffn_up",
    "mlp.linear_fc2": "ffn_down",
}


@dataclass(frozen=True)
class Recipe:
    """A tower's dimensions, under the names of its config."""

    model_type: str
    depth: int
    hidden_size: int
    num_heads: int
    intermediate_size: int
    patch_size: int
    spatial_merge_size: int
    num_position_embeddings: int


RECIPES = {
    "qwen35": Recipe("qwen3_5", 2, 48, 2, 100, 8, 2, 25),
    "qwen35moe": Recipe("qwen3_5_moe", 1, 20, 1, 52, 6, 3, 121),
}


def draw(name: str, shape: tuple[int, ...], rng: Any) -> Any:
    """Draw a parameter, so that embeddings are about as large as the text's."""
    noise = rng.standard_normal(shape)
    if name.endswith("bias"):
        return 0.05 * noise
    if "norm" in name:
        return 1 + 0.3 * noise
    if name.startswith("pos_embed"):
        return 0.6 * noise
    gain = 0.3 if "merger.linear_fc2" in name else 1.3
    return gain / math.sqrt(math.prod(shape[1:])) * noise


def build(folder: Path, recipe: Recipe, rng: Any) -> Any:
    """Return the text model of a folder, with a random tower."""
    text = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    config = transformers.AutoConfig.for_model(
        recipe.model_type,
        text_config=text.config.to_dict(),
        vision_config=vars(recipe) | {"out_hidden_size": text.config.hidden_size},
        image_token_id=PAD,
    )
    model = transformers.AutoModelForImageTextToText.from_config(
        config, dtype=torch.float32, attn_implementation="eager"
    )
    model.model.language_model, model.lm_head = text.model, text.lm_head
    for name, parameter in model.model.visual.named_parameters():
        values = draw(name, tuple(parameter.shape), rng)
        parameter.copy_(torch.tensor(values).bfloat16())
    return model.eval()


def write_mmproj(path: Path, visual: Any, recipe: Recipe, limits: list[int]) -> None:
    """Write a tower with llama.cpp's names, and its matrices in BF16."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_string("clip.projector_type", "qwen3vl_merger")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_bool("clip.use_gelu", True)
    for key, number in {
        "projection_dim": visual.config.out_hidden_size,
        "image_size": math.isqrt(recipe.num_position_embeddings) * recipe.patch_size,
        "patch_size": recipe.patch_size,
        "spatial_merge_size": recipe.spatial_merge_size,
        "embedding_length": recipe.hidden_size,
        "feed_forward_length": recipe.intermediate_size,
        "block_count": recipe.depth,
        "attention.head_count": recipe.num_heads,
        "image_min_pixels": limits[0],
        "image_max_pixels": limits[1],
    }.items():
        writer.add_uint32("clip.vision." + key, number)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    writer.add_array("clip.vision.image_mean", MEAN)
    writer.add_array("clip.vision.image_std", STD)
    for name, parameter in visual.named_parameters():
        for theirs, ours in MODULES.items():
            name = name.replace(theirs, ours)
        if name == "v.patch_embd.weight":
            writer.add_tensor(name, parameter[:, :, 0].contiguous().numpy())
            writer.add_tensor(name + ".1", parameter[:, :, 1].contiguous().numpy())
        elif parameter.dim() == 2 and name != "v.position_embd.weight":
            stored = parameter.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(name, stored, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(name, parameter.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(model: Any, tokens: list[int], pictures: list[Any]) -> tuple[Any, float]:
    """Return the last log-probabilities, and the narrowest choice of experts."""
    gaps = [math.inf]

    def note_gap(router: Any, _: Any, output: Any) -> None:
        ranked = output[0].sort(descending=True).values
        gap = ranked[:, router.top_k - 1] - ranked[:, router.top_k]
        gaps.append(gap.min().item())

    routers = [m for name, m in model.named_modules() if name.endswith("mlp.gate")]
    hooks = [router.register_forward_hook(note_gap) for router in routers]
    ids = torch.tensor([tokens])
    logits = model(
        input_ids=ids,
        mm_token_type_ids=(ids == PAD).int(),
        pixel_values=torch.cat([p["pixel_values"] for p in pictures]),
        image_grid_thw=torch.cat([p["image_grid_thw"] for p in pictures]),
        use_cache=False,
    ).logits
    for hook in hooks:
        hook.remove()
    return logits[0, -1].double().log_softmax(-1), min(gaps)


def try_case(
    model: Any, plan: list[int | str], album: dict[str, Any], rng: Any
) -> dict[str, Any] | None:
    """Draw a case's text and answer it, unless some choice is near a tie."""
    merged = model.config.vision_config.spatial_merge_size**2
    names = [part for part in plan if isinstance(part, str)]
    prompt: list[int] = []
    for part in plan:
        if isinstance(part, str):
            prompt += [PAD] * (len(album[part]["pixel_values"]) // merged)
        else:
            prompt += rng.integers(360, size=part).tolist()
    greedy: list[int] = []
    tops = []
    for _ in range(GREEDY_STEPS):
        logprobs, gap = run(model, prompt + greedy, [album[name] for name in names])
        top = logprobs.topk(5)
        greedy.append(int(top.indices[0]))
        if min(gap, top.values[0] - top.values[1]) < MARGIN or greedy[-1] == PAD:
            return None
        tops.append(top)
    return {
        "pictures": names,
        "tokens": prompt,
        "greedy": greedy,
        "top5_ids": [top.indices.tolist() for top in tops],
        "top5_logprobs": [top.values.round(decimals=6).tolist() for top in tops],
    }


def write_folder(root: Path, arch: str, recipe: Recipe, rng: Any) -> None:
    """Write a tower as a checkpoint's and as an mmproj, and the expected answers."""
    folder = root / f"{arch}-vision"
    folder.mkdir(exist_ok=True)
    model = build(root / f"{arch}-tiny", recipe, rng)
    visual, merge = model.model.visual, recipe.spatial_merge_size
    least, most = (
        tokens * (recipe.patch_size * merge) ** 2
        for tokens in (LEAST_TOKENS, MOST_TOKENS)
    )
    preprocessor = {
        "size": {"shortest_edge": least, "longest_edge": most},
        "patch_size": recipe.patch_size,
        "merge_size": merge,
        "image_mean": MEAN,
        "image_std": STD,
    }
    write_mmproj(folder / "mmproj.gguf", visual, recipe, [least, most])
    weights = {"model.visual." + k: v.bfloat16() for k, v in visual.named_parameters()}
    save_file(weights, folder / "tower.safetensors", {"format": "pt"})
    write_json(folder / "preprocessor_config.json", preprocessor)
    write_json(
        folder / "vision_config.json",
        vars(recipe) | {"out_hidden_size": visual.config.out_hidden_size},
    )

    processor = Qwen2VLImageProcessorPil(**json.loads(json.dumps(preprocessor)))
    album, pictures = {}, {}
    for name in ("exact", "other", "large", "small"):
        file = f"../qwen4exp-vision/{name}.png"
        album[name] = processor([Image.open(folder / file)], return_tensors="pt")
        _, down, across = (album[name]["image_grid_thw"][0] // merge).tolist()
        pictures[name] = {"file": file, "token_grid": [across, down]}
    cases: dict[str, Any] = {}
    for name, plan in CASES.items():
        while cases.get(name) is None:
            cases[name] = try_case(model, plan, album, rng)
    versions = f"transformers {transformers.__version__}, torch {torch.__version__}"
    expected = {
        "reference": f"{versions}, float32",
        "files": {"model": f"../{arch}-tiny/model.gguf", "mmproj": "mmproj.gguf"},
        "pictures": pictures,
        "cases": cases,
    }
    write_json(folder / "expected.json", expected)


def main() -> None:
    """Write each tower's folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("testdata", type=Path)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    for seed, (arch, recipe) in enumerate(RECIPES.items()):
        write_folder(args.testdata, arch, recipe, np.random.default_rng(seed))


if __name__ == "__main__":
    main()
