"""Compare strata's rounding error on a quantised model with llama.cpp's.

    python tools/accuracy.py LIBS ./strata model.gguf --tokens e2e/testdata/page.json

LIBS is the folder of libraries that llamacpp.py describes. The exact result comes from
the same weights dequantised to F32, with an F32 cache: it has the quantised weights'
loss, and none from arithmetic. Both engines run with their defaults. The error is the
root mean square, over all positions, of the difference in the next token's
log-probability. Exits with 1 if strata's is more than 1.25 times llama.cpp's.
"""

import argparse
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from llamacpp import Library
from numpy.typing import NDArray

LIMIT = 1.25
RANDOM_LENGTH = 256
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Floats = NDArray[np.float64]


def llama_logprobs(
    llama: Library, model: Path, tokens: list[int], exact: bool
) -> Floats:
    """Return llama.cpp's log-probability of each token after the first."""
    rows = llama.logits(model, tokens, exact)
    return np.array(
        [
            row[token] - np.logaddexp.reduce(row.astype(np.float64))
            for row, token in zip(rows[:-1], tokens[1:], strict=True)
        ]
    )


def strata_logprobs(url: str, tokens: list[int]) -> Floats:
    """Return strata's log-probability of each token after the first."""
    body = {"prompt": tokens, "echo": True, "max_tokens": 0, "logprobs": 0}
    request = urllib.request.Request(
        f"{url}/v1/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    try:
        with LOCAL.open(request) as response:
            values = json.load(response)["choices"][0]["logprobs"]["token_logprobs"]
    except urllib.error.HTTPError as error:
        sys.exit(f"strata answered {error.code}: {error.read().decode()}")
    if len(values) != len(tokens):
        sys.exit(f"strata scored {len(values)} tokens of {len(tokens)}")
    return np.array(values[1:])


def is_ready(url: str) -> bool:
    """Tell whether the server has loaded its model."""
    try:
        with LOCAL.open(f"{url}/health"):
            return True
    except OSError:
        return False


@contextmanager
def serving(strata: Path, model: Path, threads: int, state: Path) -> Iterator[str]:
    """Run `strata serve`, and yield its address once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [str(strata.resolve()), "serve", f"--model={model}", f"--port={port}"]
    command += [f"--threads={threads}", f"--state-dir={state}"]
    url, log = f"http://127.0.0.1:{port}", state / "log"
    with log.open("w") as out, subprocess.Popen(command, stderr=out) as server:
        try:
            while not is_ready(url):
                if server.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()


def rms_error(got: list[Floats], exact: list[Floats]) -> float:
    """Return the root mean square of the differences."""
    return float(np.sqrt(np.mean((np.concatenate(got) - np.concatenate(exact)) ** 2)))


def main() -> None:
    """Score the tokens in all three ways and print the errors as JSON."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("libs", type=Path, metavar="LIBS")
    parser.add_argument("strata", type=Path, help="the built program")
    parser.add_argument("model", type=Path, help="a quantised GGUF file")
    parser.add_argument("--threads", type=int, default=2)
    text = parser.add_mutually_exclusive_group(required=True)
    text.add_argument("--tokens", type=Path, help='a JSON file with "tokens"')
    text.add_argument("--random", type=int, metavar="N", help="N random sequences")
    args = parser.parse_args()

    llama = Library(args.libs, args.threads)
    if args.tokens:
        sequences = [json.loads(args.tokens.read_text())["tokens"]]
    else:
        vocab, rng = range(llama.logits(args.model, [0], False).size), random.Random(1)
        sequences = [rng.choices(vocab, k=RANDOM_LENGTH) for _ in range(args.random)]

    with tempfile.TemporaryDirectory() as folder:
        with serving(args.strata, args.model, args.threads, Path(folder)) as url:
            ours = [strata_logprobs(url, tokens) for tokens in sequences]
        floats = Path(folder) / "f32.gguf"
        llama.quantize(args.model, floats, "F32")
        exact = [llama_logprobs(llama, floats, tokens, True) for tokens in sequences]
    theirs = [llama_logprobs(llama, args.model, tokens, False) for tokens in sequences]

    our_error, their_error = rms_error(ours, exact), rms_error(theirs, exact)
    result = {
        "model": args.model.name,
        "positions": sum(map(len, exact)),
        "llama_cpp": round(their_error, 5),
        "strata": round(our_error, 5),
        "ratio": round(our_error / their_error, 3),
    }
    print(json.dumps(result))
    sys.exit(0 if our_error <= LIMIT * their_error else 1)


if __name__ == "__main__":
    main()
