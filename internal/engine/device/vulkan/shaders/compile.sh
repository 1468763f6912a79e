#!/bin/sh
# Compiles the shaders with glslc, from conda-forge's shaderc 2026.3: another version may give other bytes.
set -eu
cd "$(dirname "$0")"
command -v glslc >/dev/null || { echo "compiling the shaders needs glslc: see docs/gpu-internals.md" >&2; exit 1; }
for source in *.comp; do
	# Drivers inline and unroll once the constants are known. Doing it here would only make the files larger.
	glslc --target-env=vulkan1.3 -Werror -o "spirv/${source%.comp}.spv" "$source"
done
