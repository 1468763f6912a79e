"""Quantise a GGUF model with llama.cpp, to make inputs for accuracy.py.

    python tools/quantize.py LIBS model.gguf model-Q4_K_M.gguf Q4_K_M

LIBS is the folder of libraries that llamacpp.py describes.
"""

import argparse
from pathlib import Path

from llamacpp import FILE_TYPES, Library


def main() -> None:
    """Write the quantised copy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libs", type=Path, metavar="LIBS")
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("type", choices=FILE_TYPES)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    Library(args.libs, args.threads).quantize(args.source, args.target, args.type)


if __name__ == "__main__":
    main()
