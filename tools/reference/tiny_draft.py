"""The draft (MTP) layer of the tiny qwen35 and qwen35moe models.

tiny_models.py runs this. transformers has no such layer, so one of its decoder
layers is wired up here as vLLM and llama.cpp describe it.
"""

import math
from typing import Any

import torch

# Rows of logits kept for a case, and rows that run on the layer's own output.
KEPT_ROWS = 16
DRAFTED_ROWS = 2


def new_layer(trunk: Any) -> Any:
    """Return the layer's modules, under the names that follow `mtp.` in checkpoints."""
    config, width = trunk.config, trunk.config.hidden_size
    decoder = type(trunk.layers[0])(config, config.layer_types.index("full_attention"))
    norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
    return torch.nn.ModuleDict(
        {name: type(trunk.norm)(width, config.rms_norm_eps) for name in norms}
        | {
            "fc": torch.nn.Linear(2 * width, width, bias=False),
            "layers": torch.nn.ModuleList([decoder]),
        }
    )


def forward(trunk: Any, layer: Any, tokens: list[int], earlier: Any) -> Any:
    """Return what the head reads, given the hidden state before each token."""
    embedded = layer["pre_fc_norm_embedding"](trunk.embed_tokens(torch.tensor(tokens)))
    x = layer["fc"](torch.cat([embedded, layer["pre_fc_norm_hidden"](earlier)], -1))
    n = len(tokens)
    out = layer["layers"][0](
        x[None],
        position_embeddings=trunk.rotary_emb(x, torch.arange(n).expand(3, 1, n)),
        attention_mask=torch.full((1, 1, n, n), -math.inf).triu(1),
    )
    return layer["norm"](out[0])


def draft(model: Any, layer: Any, prompt: list[int]) -> tuple[dict[str, Any], Any]:
    """Draft after the prompt and its greedy token. Return the case and its logits."""
    hidden = model.model(torch.tensor([prompt]), use_cache=False).last_hidden_state[0]
    tokens = [*prompt, int(model.lm_head(hidden[-1]).argmax())]
    earlier = torch.cat([torch.zeros_like(hidden[:1]), hidden])
    for _ in range(DRAFTED_ROWS):
        last = forward(model.model, layer, tokens, earlier)[-1:]
        tokens.append(int(model.lm_head(last).argmax()))
        earlier = torch.cat([earlier, last])
    logits = model.lm_head(forward(model.model, layer, tokens, earlier))[-KEPT_ROWS:]
    case = {
        "tokens": tokens,
        "drafts": logits[-DRAFTED_ROWS - 1 :].argmax(-1).tolist(),
        "first_row": len(tokens) - len(logits),
    }
    return case, logits.numpy()
