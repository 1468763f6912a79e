"""Write a small GGUF file with every kind of value, using ggml's own Python package.

    python tools/reference/gguf_values.py internal/files/gguf/testdata

Needs numpy and gguf. The Go reader must find these values, and the Go writer must give the same bytes.
"""

import sys
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFEndian, GGUFWriter
from gguf import GGUFValueType as Type


def write(path: Path, endian: GGUFEndian) -> None:
    """Write the file, with its keys in sorted order as the Go writer has them."""
    writer = GGUFWriter(path, "test", endianess=endian)
    writer.add_custom_alignment(64)
    writer.add_array("nested", [[1, 2], ["a"]])
    values: dict[Type, list[object]] = {
        Type.UINT8: [255, 1],
        Type.INT8: [-128, 1],
        Type.UINT16: [65535, 1],
        Type.INT16: [-32768, 1],
        Type.UINT32: [2**32 - 1, 1],
        Type.INT32: [-(2**31), 1],
        Type.UINT64: [2**64 - 1, 1],
        Type.INT64: [-(2**63), 1],
        Type.FLOAT32: [0.5, -3.0],
        Type.FLOAT64: [0.1, -3.0],
        Type.BOOL: [True, False],
        Type.STRING: ["żółw", ""],
    }
    for kind, array in values.items():
        writer.add_key_value(kind.name.lower(), array[0], kind)
        writer.add_key_value(kind.name.lower() + "s", array, Type.ARRAY, kind)
    writer.kv_data[0] = dict(sorted(writer.kv_data[0].items()))

    writer.add_tensor("floats", np.array([[1, 2, 3], [4, 5, 6]], dtype=np.float32))
    blocks = np.arange(6 * 34, dtype=np.uint8).reshape(3, 2, 34)
    writer.add_tensor("blocks", blocks, raw_dtype=GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write(Path(sys.argv[1]) / "values.gguf", GGUFEndian.LITTLE)
    write(Path(sys.argv[1]) / "big-endian.gguf", GGUFEndian.BIG)
