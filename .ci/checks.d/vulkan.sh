#!/usr/bin/env bash
# Runs the GPU's wider tests on lavapipe, where the validation layers must have nothing to say: all of them with
# subgroups of 8, and every kernel with subgroups of 4 and 16. Most of the time goes to compiling shaders.
set -euo pipefail
cd "$(dirname "$0")/../../internal/engine/device/vulkan"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go test -c -o "$work/tests" .

export STRATA_TEST_THOROUGH=1 VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LOADER_DEBUG=layer
export VK_KHRONOS_VALIDATION_VALIDATE_SYNC=1 VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC=1

# check NAME LANES FLAG...
check() {
	local log=$work/$1
	if LP_NATIVE_VECTOR_WIDTH=$((32 * $2)) "$work/tests" -test.v "${@:3}" >"$log" 2>&1 &&
		grep -q 'Insert instance layer "VK_LAYER_KHRONOS_validation"' "$log" &&
		! grep -qE 'Validation (Error|Warning)|VUID-|SYNC-HAZARD' "$log"; then
		echo "$1: $(grep -c -- '--- PASS' "$log") passed, and the validation layers were silent"
	else
		echo "$1: a test failed, or the validation layers were absent or complained"
		grep -vE -- '=== RUN|--- PASS|Vulkan Loader' "$log" | sed -n 1,60p
		return 1
	fi
}

jobs=()
check models 8 -test.skip EveryOperationAndType &
jobs+=($!)
for lanes in 4 8 16; do
	check "subgroups-of-$lanes" "$lanes" -test.run EveryOperationAndType &
	jobs+=($!)
done
status=0
for job in "${jobs[@]}"; do
	wait "$job" || status=1
done
exit $status
