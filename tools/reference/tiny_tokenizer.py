"""Train the byte-level tokenizers of the tiny models. Used by tiny_models.py."""

import json
from pathlib import Path
from typing import Any

import tokenizers

# The package's type stubs do not match its classes.
hf: Any = tokenizers

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
# How the released tokenizers split text, by llama.cpp's name for each.
PATTERNS = {
    "llama-bpe": CONTRACTION
    + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    + SPACE,
    "qwen2": CONTRACTION
    + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    + SPACE,
    "qwen35": CONTRACTION
    + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|"
    + SPACE,
}
CORPUS = """
The ferry leaves the north pier at seven and reaches the island before the shops open.
It's a short crossing, and we've often had the whole of the upper deck to ourselves.
func sum(values []int) (total int) {
    for _, value := range values { total += value }
    return total // 1024, 2048, 4096
}
system user assistant. Le thé est prêt. Schöne Grüße. 早上好，早上好。Добрый день.
"""
TEMPLATE = (
    "{% for m in messages %}"
    "{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
BOS, END_OF_TEXT, END_OF_TURN = "<|begin_of_text|>", "<|endoftext|>", "<|im_end|>"


def write_tokenizer(folder: Path, pre: str) -> Any:
    """Write a tokenizer of the family `pre`, in the files that this family uses."""
    is_llama = pre == "llama-bpe"
    tokenizer = hf.Tokenizer(hf.models.BPE(ignore_merges=is_llama))
    tokenizer.pre_tokenizer = hf.pre_tokenizers.Sequence(
        [
            hf.pre_tokenizers.Split(hf.Regex(PATTERNS[pre]), "isolated"),
            hf.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = hf.decoders.ByteLevel()
    alphabet = hf.pre_tokenizers.ByteLevel.alphabet()
    trainer = hf.trainers.BpeTrainer(
        vocab_size=360, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_special_tokens([END_OF_TEXT, "<|im_start|>", END_OF_TURN])
    plain = ["<|fim_pad|>", "<think>", "</think>"]
    tokenizer.add_tokens([hf.AddedToken(text, normalized=False) for text in plain])

    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END_OF_TURN}
    steps = [hf.processors.ByteLevel(trim_offsets=False)]
    if is_llama:
        tokenizer.add_special_tokens([BOS])
        special = [(BOS, tokenizer.token_to_id(BOS))]
        steps.append(hf.processors.TemplateProcessing(f"{BOS} $A", None, special))
        config |= {"bos_token": BOS, "chat_template": "{{ bos_token }}" + TEMPLATE}
    else:
        tokenizer.normalizer = hf.normalizers.NFC()
        config |= {"pad_token": END_OF_TEXT}
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer.post_processor = hf.processors.Sequence(steps)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=1) + "\n")
    return tokenizer
