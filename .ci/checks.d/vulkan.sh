#!/usr/bin/env bash
# Runs the GPU's wider tests on lavapipe, where the validation layers must have nothing to say. Most of the time goes to
# compiling shaders. Name some of the runs at the end of this file to run only those.
set -euo pipefail
cd "$(dirname "$0")/../../internal/engine/device/vulkan"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go test -c -o "$work/tests" .
go test -c -o "$work/engine" ../..

# Lavapipe has no subgroups of 32 or 64, so a second build has shaders that emulate them.
cp -r shaders "$work"
cat testdata/wide.glsl >>"$work/shaders/common.glsl"
sh "$work/shaders/compile.sh"
for file in shaders/spirv/*.spv; do
	printf '"%s":"%s"\n' "$PWD/$file" "$work/$file"
done | paste -sd, | sed 's/.*/{"Replace":{&}}/' >"$work/overlay.json"
go test -vet=off -overlay "$work/overlay.json" -c -o "$work/wide" .

export STRATA_TEST_THOROUGH=1 VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer
export VK_KHRONOS_VALIDATION_VALIDATE_SYNC=1 VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1
export LP_NATIVE_VECTOR_WIDTH=256
wanted=" $* "
# GPU-assisted validation also reports the features that it turns on, and its own waits while lavapipe compiles.
own_affairs='WARNING-Setting-Limit-Adjusted|INTERNAL-ERROR-VkSemaphore-state-timeout'

# check NAME [VARIABLE=VALUE...] PROGRAM FLAG...
check() {
	[[ $wanted == "  " || $wanted == *" $1 "* ]] || return 0
	local log=$work/$1.log began=$SECONDS
	if env "${@:2}" -test.v >"$log" 2>&1 &&
		grep -q 'Insert instance layer "VK_LAYER_KHRONOS_validation"' "$log" && grep -q -- '--- PASS' "$log" &&
		[[ -z $(grep -E 'Validation (Error|Warning)|VUID-|SYNC-HAZARD' "$log" | grep -vE "$own_affairs") ]]; then
		echo "$1: $(grep -c -- '--- PASS' "$log") passed in $((SECONDS - began))s, and the validation layers were silent"
	else
		echo "$1: a test failed, or the validation layers were absent or complained"
		grep -vE -- '=== RUN|--- PASS|Vulkan Loader' "$log" | sed -n 1,60p
		touch "$work/failed"
	fi
}

check models "$work/tests" -test.skip EveryOperationAndType &
check pictures "$work/engine" -test.run PicturesMatchTransformersOnVulkan &
for lanes in 4 8 16; do
	check "subgroups-of-$lanes" LP_NATIVE_VECTOR_WIDTH=$((32 * lanes)) "$work/tests" -test.run EveryOperationAndType &
done
for lanes in 32 64; do
	check "subgroups-of-$lanes" STRATA_TEST_WIDE=$lanes "$work/wide" \
		-test.run 'OnASmallDevice|DraftsAndRewindsMatchTheCPU/qwen4exp' &
done
# This checks that each access is aligned and within a buffer, on memory that does not start as zeros.
check gpu-assisted LVP_POISON_MEMORY=1 VK_KHRONOS_VALIDATION_GPUAV_ENABLE=1 VK_KHRONOS_VALIDATION_VALIDATE_CORE=0 \
	VK_KHRONOS_VALIDATION_VALIDATE_SYNC=0 "$work/tests" -test.run OnASmallDevice &
wait
[[ ! -e $work/failed ]]
