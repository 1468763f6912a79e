"""Print each form of tokenizer.json that can be imported, with `tokenizers`' results.

    python tools/reference/tokenizer_forms.py > internal/hub/convert/testdata/forms.json

A form is a base tokenizer with some fields replaced. The bases are trained on uncut
text, so that their merges cross every boundary and each way of cutting shows.
Needs tokenizers 0.23.
"""

import json
from typing import Any

from tiny_tokenizer import PATTERNS, hf

TEXTS = [
    "It's 1234567 o'clock; WE'LL see camelCase  words//\n/path.\n\n",
    " the thermal theatre <s>the rest</s> there",
    "cafe\u0301 नमस्ते 你好 🙂 end  ",
]
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def by_case(suffix: str, digits: str) -> str:
    """Return a pattern of the kind that ends words at a change of case."""
    lead = r"[^\r\n\p{L}\p{N}]?"
    return (
        f"{lead}{UPPER}*{LOWER}+{suffix}|{lead}{UPPER}+{LOWER}*{suffix}|{digits}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def train(tokenizer: Any, texts: list[str], **options: Any) -> Any:
    """Return the tokenizer.json of `tokenizer` after training."""
    trainer = hf.trainers.BpeTrainer(show_progress=False, **options)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return json.loads(tokenizer.to_str())


def byte_level_forms() -> tuple[Any, dict[str, Any]]:
    """Return a byte-level tokenizer and its forms."""
    pre = hf.pre_tokenizers
    tokenizer = hf.Tokenizer(hf.models.BPE())
    tokenizer.pre_tokenizer = to_bytes = pre.ByteLevel(False, use_regex=False)
    windows = [text[i : i + 4] for text in TEXTS for i in range(len(text))]
    alphabet = pre.ByteLevel.alphabet()
    base = train(tokenizer, windows, vocab_size=450, initial_alphabet=alphabet)

    def cut(*steps: Any, whole: bool = False, nfc: bool = False) -> Any:
        return {
            "pre_tokenizer": json.loads(pre.Sequence(list(steps)).__getstate__()),
            "normalizer": {"type": "NFC"} if nfc else None,
            "model": {"ignore_merges": whole},
        }

    def split(pattern: str, behavior: str = "isolated") -> Any:
        return pre.Split(hf.Regex(pattern), behavior, invert=behavior == "removed")

    contraction = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    return base, {
        "gpt-2": cut(pre.ByteLevel(False)),
        "smollm": cut(pre.Digits(individual_digits=True), pre.ByteLevel(False)),
        "llama-bpe": cut(split(PATTERNS["llama-bpe"]), to_bytes, whole=True),
        "smaug-bpe": cut(split(PATTERNS["llama-bpe"], "removed"), to_bytes),
        "qwen2": cut(split(PATTERNS["qwen2"]), to_bytes, nfc=True),
        "qwen2 without NFC": cut(split(PATTERNS["qwen2"]), to_bytes),
        "qwen35": cut(split(PATTERNS["qwen35"]), to_bytes, nfc=True),
        "tekken": cut(split(by_case("", r"\p{N}")), to_bytes, whole=True),
        "gpt-4o": cut(split(by_case(contraction, r"\p{N}{1,3}")), to_bytes),
    }


def sentencepiece_forms() -> tuple[Any, dict[str, Any]]:
    """Return a SentencePiece-style tokenizer and its forms."""
    tokenizer = hf.Tokenizer(hf.models.BPE(unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = hf.pre_tokenizers.Metaspace()
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    base = train(tokenizer, TEXTS[:2], vocab_size=330, special_tokens=fallback)
    base["added_tokens"] = base["added_tokens"][len(fallback) :]
    # Older files give a merge as one string.
    base["model"]["merges"] = [" ".join(pair) for pair in base["model"]["merges"]]
    bos = [("<s>", tokenizer.token_to_id("<s>"))]
    add_bos = hf.processors.TemplateProcessing("<s> $A", None, bos)
    base["post_processor"] = json.loads(add_bos.__getstate__())

    mark = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    both = [{"type": "Prepend", "prepend": "▁"}, mark]
    forms: dict[str, Any] = {
        name: {"normalizer": normalizer, "pre_tokenizer": None}
        for name, normalizer in (
            ("no prefix", mark),
            ("prepend", {"type": "Sequence", "normalizers": both}),
        )
    }
    for scheme in ("first", "always", "never"):
        metaspace = {"prepend_scheme": scheme, "split": False}
        forms[f"metaspace {scheme}"] = {"pre_tokenizer": metaspace}
    return base, forms


def patched(base: Any, patch: Any) -> Any:
    """Lay `patch` over `base`, object by object."""
    if not isinstance(base, dict) or not isinstance(patch, dict):
        return patch
    return base | {key: patched(base.get(key), value) for key, value in patch.items()}


def main() -> None:
    """Encode the texts with each form."""
    groups = []
    for base, patches in (byte_level_forms(), sentencepiece_forms()):
        forms = []
        for name, patch in patches.items():
            tokenizer = hf.Tokenizer.from_str(json.dumps(patched(base, patch)))
            ids = [tokenizer.encode(text).ids for text in TEXTS]
            forms.append({"name": name, "patch": patch, "ids": ids})
        groups.append({"base": base, "texts": TEXTS, "forms": forms})
    print(json.dumps(groups, ensure_ascii=False))


if __name__ == "__main__":
    main()
