"""Print a text's tokens and a model's perplexity on them, by transformers in float32.

    python tools/reference/perplexity.py HuggingFaceTB/SmolLM2-135M-Instruct \\
        e2e/testdata/page.txt > e2e/testdata/page.json

The perplexity is over every token but the first. Needs torch and transformers.
"""

import argparse
import json
import math
from pathlib import Path

import torch
import transformers


def main() -> None:
    """Score the text in one pass and print the result as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face repository or folder")
    parser.add_argument("text", type=Path)
    args = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        args.model, dtype=torch.float32
    )
    tokens = tokenizer.encode(args.text.read_bytes().decode())
    batch = torch.tensor([tokens])
    with torch.no_grad():
        loss = model(batch, labels=batch).loss.item()
    result = {
        "model": args.model,
        "reference": f"transformers {transformers.__version__}, float32",
        "perplexity": round(math.exp(loss), 5),
        "tokens": tokens,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
