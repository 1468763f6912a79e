"""Write small vocabularies, and what Hugging Face tokenizers and SentencePiece make of mixed-script texts.

python tools/reference/tokenizer_cases.py > internal/text/tokenizer/testdata/reference.json

Needs tokenizers 0.23, which can train, and sentencepiece.
"""

import io
import json
import random
import sys
from typing import Any

import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    trainers,
)

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def gpt4(digits: str) -> str:
    return (
        rf"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
    )


def by_case(suffix: str, digits: str) -> str:
    words = f"{LEAD}{UPPER}*{LOWER}+{suffix}|{LEAD}{UPPER}+{LOWER}*{suffix}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"


# The patterns of each value of tokenizer.ggml.pre.
PATTERNS = {
    "qwen35": [
        rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
    ],
    "qwen2": [gpt4(r"\p{N}")],
    "llama-bpe": [gpt4(r"\p{N}{1,3}")],
    "smaug-bpe": [gpt4(r"\p{N}{1,3}")],
    "minicpm5": [r"\p{N}{1,3}", gpt4(r"\p{N}+")],
    "seed-coder": [
        rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{SPACES}"
    ],
    "tekken": [by_case("", r"\p{N}")],
    "gpt-4o": [by_case(CONTRACTION + "?", r"\p{N}{1,3}")],
    "smollm": [r"\p{N}", GPT2],
    "gpt-2": [GPT2],
    "olmo": [GPT2],
    "deepseek-coder": [
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        r"[\u0800-\u9fa5\uac00-\ud7ff]+",
        r"\p{N}",
    ],
}
NFC = {"qwen35", "qwen2", "seed-coder", "olmo"}
WHOLE_WORDS = {"llama-bpe", "minicpm5", "tekken"}

ADDED = ["<|im_start|>", "<|im_end|>", "<think>", "<think>er"]
WORDS = """
the The THE river boats HTTPServer camelCase 's 'S 't 're 'LL 'Ve 'd ' 7 2026 3.14159 () => // {} ?! _
你好 世界 ， 。 こんにちは カタカナ 한국어 Привет Ελλάδα مرحبا שלום नमस्ते ที่นี่ café Ǆǅ ½ ٣ 🙂 👍🏽 € <| <think
"""
GAPS = "  |\n|\n\n|\r\n|\t|\u00a0|\u3000|\u0085|\u2028|\u200d|\x00|\x1f"
ODDITIES = "'\u017f e\u0301 \u0323\u0307 \u1112\u1161\u11ab \u212b \u095b \u02b0"
FRAGMENTS = WORDS.split() + [" "] * 12 + GAPS.split("|") + ODDITIES.split()


def mixed_text(rng: random.Random, fragments: list[str], length: int) -> str:
    return "".join(rng.choices(fragments, k=length))


def byte_level(
    pre: str, vocab: dict[str, int], merges: list[tuple[str, str]], added: list[str]
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=pre in WHOLE_WORDS))
    if pre in NFC:
        tokenizer.normalizer = normalizers.NFC()
    splits = [
        pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in PATTERNS[pre]
    ]
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, spell])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in added])
    return tokenizer


def byte_level_cases(corpus: list[str], texts: list[str]) -> dict[str, Any]:
    # Trained with no splitting, merges cross the ends of words, so a wrong split changes the tokens.
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=False
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trained.train_from_iterator(
        corpus,
        trainers.BpeTrainer(
            vocab_size=900, initial_alphabet=alphabet, show_progress=False
        ),
    )
    model = json.loads(trained.to_str())["model"]
    vocab, merges = model["vocab"], [(left, right) for left, right in model["merges"]]
    vocab["unmerged"] = len(vocab)
    families = {}
    for pre, patterns in PATTERNS.items():
        tokenizer = byte_level(pre, vocab, merges, ADDED)
        families[pre] = {
            "patterns": patterns,
            "ids": [tokenizer.encode(text).ids for text in texts],
        }
    return {
        "tokens": sorted(vocab, key=vocab.get) + ADDED,
        "types": [1] * len(vocab)
        + [3 if text.startswith("<|") else 4 for text in ADDED],
        "merges": [" ".join(pair) for pair in merges],
        "families": families,
    }


def sentencepiece_cases(
    corpus: list[str], texts: list[str], byte_fallback: bool
) -> dict[str, Any]:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=model,
        model_type="bpe",
        vocab_size=600 if byte_fallback else 300,
        byte_fallback=byte_fallback,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    sp = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(sp.get_piece_size())
    return {
        "tokens": [sp.id_to_piece(i) for i in ids],
        "scores": [sp.get_score(i) for i in ids],
        "types": [
            2
            if sp.is_unknown(i)
            else 3
            if sp.is_control(i)
            else 6
            if sp.is_byte(i)
            else 1
            for i in ids
        ],
        "ids": [sp.encode(text) for text in texts],
    }


def main() -> None:
    rng = random.Random(1)
    corpus = [mixed_text(rng, FRAGMENTS, 30) for _ in range(3000)]
    texts = [mixed_text(rng, FRAGMENTS + ADDED, 24) for _ in range(20)]
    texts += [
        "",
        "unmerged",
        " " * 70 + "x",
        "theriverboats" * 9,
        "a" + "\u0301\u0323" * 20,
    ]
    # Characters that are newer than the normalizer's tables, and than Go's.
    texts += ["a\u1dfa\u0323\u0301", "\U0002ebf0the \ua7cbriver\U00010d40's"]
    cases = {
        "version": 1,
        "texts": texts,
        "byte_level": byte_level_cases(corpus, texts),
        "sentencepiece": [
            sentencepiece_cases(corpus, texts, fallback) for fallback in (True, False)
        ],
    }
    json.dump(cases, sys.stdout, separators=(",", ":"))
    print()


if __name__ == "__main__":
    main()
