"""Time strata and its peers in turn on one model, and print the ratios.

    python tools/compare.py ./strata MODEL.gguf --threads 2 \
        --llama-bench "llama.cpp=/opt/llama.cpp/llama-bench" \
        --llama-bench "ik=/opt/ik_llama.cpp/llama-bench -rtr 1" \
        --llama-libs LIBS

Each round runs every engine once, on a 512-token prompt and 64 decoded tokens, and
each run is the median of its own samples. A machine's speed drifts, so a ratio is
taken within a round, and the median of those is printed. Run nothing else meanwhile.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

PROMPT, DECODE = 512, 64

# Tokens a second, for the prompt and for decode.
Speeds = tuple[float, float]


def run(*command: object) -> Any:
    """Return the JSON that a command prints."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}")
    if done.returncode:
        sys.exit(f"{shlex.join(words)} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout[done.stdout.index("[") :])


def strata(a: argparse.Namespace) -> Speeds:
    """Run `strata bench` on the CPU."""
    sizes = "--prompt", PROMPT, "--decode", DECODE, "--samples", a.samples
    where = "--device", "cpu", "--threads", a.threads
    prompt, decode = run(a.strata, "bench", a.model, "--json", *sizes, *where)[0][
        "results"
    ]
    return prompt["tokens_per_s"], decode["tokens_per_s"]


def llama_bench(a: argparse.Namespace, command: str) -> Speeds:
    """Run the llama-bench of llama.cpp or of a fork."""
    sizes = "-p", PROMPT, "-n", DECODE, "-r", a.samples
    where = "-ngl", 0, "-t", a.threads
    prompt, decode = (
        statistics.median(test["samples_ts"])
        for test in run(
            *shlex.split(command), "-m", a.model, "-o", "json", *sizes, *where
        )
    )
    return prompt, decode


def llama_libs(a: argparse.Namespace) -> Speeds:
    """Run llama.cpp's libraries, in a process of their own."""
    script = Path(__file__).with_name("llamacpp.py")
    sizes = a.threads, a.samples, PROMPT, DECODE
    prompt, decode = run(sys.executable, "-B", script, a.llama_libs, a.model, *sizes)
    return prompt, decode


def main() -> None:
    """Parse the command line, run the rounds and print a table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("strata")
    add("model")
    add("--threads", type=int, required=True)
    add("--rounds", type=int, default=3)
    add("--samples", type=int, default=3)
    add("--llama-bench", action="append", default=[], metavar="NAME=COMMAND")
    add("--llama-libs", metavar="FOLDER", help="as tools/llamacpp.py describes")
    a = parser.parse_args()

    engines: dict[str, Callable[[], Speeds]] = {"strata": partial(strata, a)}
    if a.llama_libs:
        engines["llama.cpp v0.9.0"] = partial(llama_libs, a)
    for peer in a.llama_bench:
        name, _, command = peer.partition("=")
        if not command:
            parser.error(f"--llama-bench takes NAME=COMMAND, not {peer!r}")
        engines[name] = partial(llama_bench, a, command)

    runs: dict[str, list[Speeds]] = {name: [] for name in engines}
    for number in range(1, a.rounds + 1):
        for name, measure in engines.items():
            runs[name].append(speeds := measure())
            print(f"{number} {name}: {speeds[0]:.1f}, {speeds[1]:.1f}", file=sys.stderr)

    print("| Engine | Prompt, tokens/s | strata is | Decode, tokens/s | strata is |")
    print("| --- | --- | --- | --- | --- |")
    for name, theirs in runs.items():
        cells = [name]
        for test in range(2):
            rounds = zip(runs["strata"], theirs, strict=True)
            ratio = statistics.median(ours[test] / peer[test] for ours, peer in rounds)
            speed = statistics.median(peer[test] for peer in theirs)
            cells += [f"{speed:.1f}", "" if name == "strata" else f"{ratio:.2f} x"]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
