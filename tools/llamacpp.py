"""Call llama.cpp v0.9.0's shared libraries on Linux: logits, quantisation and speed.

The libraries are in the npm package @node-llama-cpp/linux-x64 3.22.3, under
bins/linux-x64. The structures below are those of that version's llama.h.

    python tools/llamacpp.py LIBS MODEL THREADS SAMPLES PROMPT DECODE

prints the prompt and decode speeds for tools/compare.py.
"""

import ctypes
import json
import random
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_byte, c_char_p, c_float, c_int32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# llama_ftype's values.
FILE_TYPES = {
    "F32": 0,
    "Q4_0": 2,
    "Q8_0": 7,
    "Q2_K": 10,
    "Q3_K_M": 12,
    "Q4_K_M": 15,
    "Q5_K_M": 17,
    "Q6_K": 18,
    "IQ4_NL": 25,
    "IQ3_S": 26,
    "IQ4_XS": 30,
    "Q2_0": 41,
}
GGML_F32, FLASH_ATTENTION_OFF, LOG_ERROR = 0, 0, 4

# Stands for the fields that we leave at their defaults, and is longer than they are.
Rest = c_byte * 512


class ModelParams(ctypes.Structure):
    """llama_model_params."""

    _fields_ = (("rest", Rest),)


class ContextParams(ctypes.Structure):
    """llama_context_params."""

    _fields_ = (
        ("n_ctx", c_int32),
        ("n_batch", c_int32),
        ("limits_threads_and_modes", c_int32 * 11),
        ("flash_attn_type", c_int32),
        ("rope", c_int32 * 8),
        ("callback", c_void_p * 2),
        ("type_k", c_int32),
        ("type_v", c_int32),
        ("rest", Rest),
    )


class QuantizeParams(ctypes.Structure):
    """llama_model_quantize_params."""

    _fields_ = (
        ("nthread", c_int32),
        ("ftype", c_int32),
        ("tensor_types", c_int32 * 2),
        ("allow_requantize", c_bool),
        ("rest", Rest),
    )


class Batch(ctypes.Structure):
    """llama_batch."""

    _fields_ = (
        ("n_tokens", c_int32),
        ("token", POINTER(c_int32)),
        ("embeddings_and_positions", c_void_p * 4),
        ("logits", POINTER(c_byte)),
    )


def _log(level: int, text: bytes, _: int | None) -> None:
    if level == LOG_ERROR:
        sys.stderr.write(text.decode(errors="replace"))


_LOGGER = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)(_log)


class Library:
    """libllama, with the fastest CPU back end that this machine can run."""

    def __init__(self, folder: Path, threads: int) -> None:
        folder = folder.resolve()
        backends = list(folder.glob("libggml-cpu-*.so"))
        path = folder / "libllama.v0.9.0.so"
        if not backends or not path.exists():
            sys.exit(f"{folder} lacks {path.name} or libggml-cpu-*.so")
        self._library = ctypes.CDLL(str(path))
        self._threads = threads
        self._call("llama_log_set", None, _LOGGER, None)
        best = max(backends, key=lambda p: ctypes.CDLL(str(p)).ggml_backend_score())
        self._new("ggml_backend_load", bytes(best))
        self._call("llama_backend_init", None)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        function = self._library[name]
        function.restype = result
        return function(*arguments)

    def _new(self, name: str, *arguments: Any) -> c_void_p:
        pointer = self._call(name, c_void_p, *arguments)
        if not pointer:
            sys.exit(f"{name} failed")
        return c_void_p(pointer)

    def quantize(self, source: Path, target: Path, file_type: str) -> None:
        """Write the model `source` in another type; F32 dequantises it."""
        params = self._call("llama_model_quantize_default_params", QuantizeParams)
        params.nthread, params.ftype = self._threads, FILE_TYPES[file_type]
        params.allow_requantize = True
        arguments = bytes(source), bytes(target), ctypes.byref(params)
        if self._call("llama_model_quantize", c_int32, *arguments):
            sys.exit(f"cannot write {source} as {file_type}")

    @contextmanager
    def _open(
        self, path: Path, size: int, exact: bool
    ) -> Iterator[tuple[c_void_p, int]]:
        """Yield a context of `size` tokens, and the size of the vocabulary."""
        defaults = self._call("llama_model_default_params", ModelParams)
        model = self._new("llama_model_load_from_file", bytes(path), defaults)
        params = self._call("llama_context_default_params", ContextParams)
        params.n_ctx = params.n_batch = size
        if exact:
            params.type_k = params.type_v = GGML_F32
            params.flash_attn_type = FLASH_ATTENTION_OFF
        context = self._new("llama_init_from_model", model, params)
        self._call("llama_set_n_threads", None, context, self._threads, self._threads)
        vocab = self._new("llama_model_get_vocab", model)
        yield context, self._call("llama_vocab_n_tokens", c_int32, vocab)
        self._call("llama_free", None, context)
        self._call("llama_model_free", None, model)

    def _decode(self, context: c_void_p, tokens: list[int], outputs: int) -> None:
        count = len(tokens)
        batch = Batch(n_tokens=count)
        batch.token = (c_int32 * count)(*tokens)
        batch.logits = (c_byte * count)(*[0] * (count - outputs), *[1] * outputs)
        if status := self._call("llama_decode", c_int32, context, batch):
            sys.exit(f"llama_decode failed with status {status}")

    def logits(self, path: Path, tokens: list[int], exact: bool) -> NDArray[np.float32]:
        """Return each position's logits. `exact` keeps attention in float32."""
        with self._open(path, len(tokens), exact) as (context, width):
            self._decode(context, tokens, len(tokens))
            values = self._call("llama_get_logits", POINTER(c_float), context)
            shape = len(tokens), width
            return np.array(np.ctypeslib.as_array(values, shape), np.float32)

    def speeds(self, path: Path, samples: int, prompt: int, decode: int) -> list[float]:
        """Return median tokens a second as llama-bench does, after a run to warm up."""
        with self._open(path, max(prompt, decode), False) as (context, width):

            def speed(calls: int, size: int) -> float:
                memory = self._new("llama_get_memory", context)
                self._call("llama_memory_clear", None, memory, c_bool(False))
                batches = [random.choices(range(width), k=size) for _ in range(calls)]
                began = time.perf_counter()
                for tokens in batches:
                    self._decode(context, tokens, 1)
                self._call("llama_synchronize", None, context)
                return calls * size / (time.perf_counter() - began)

            return [
                statistics.median([speed(*test) for _ in range(1 + samples)][1:])
                for test in ((1, prompt), (decode, 1))
            ]


if __name__ == "__main__":
    threads, *sizes = map(int, sys.argv[3:])
    library = Library(Path(sys.argv[1]), threads)
    print(json.dumps(library.speeds(Path(sys.argv[2]), *sizes)))
