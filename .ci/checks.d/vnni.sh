#!/usr/bin/env bash
# Tests the VNNI kernels on a processor that may lack the instruction: their logic with an exact stand-in for it, and
# the hand-made AVX-VNNI encoding against a disassembler. avx512.sh runs the AVX-512 ones, in an emulator.
set -euo pipefail
cd "$(dirname "$0")/../../internal/engine/device/cpu/kernel"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

go run -C gen . -stand-in -only vnni "$work"
for file in "$work"/gen_*; do
	printf '"%s":"%s"\n' "$PWD/${file##*/}" "$file"
done | paste -sd, | sed 's/.*/{"Replace":{&}}/' >"$work/overlay.json"
go test -vet=off -overlay "$work/overlay.json" -c -o "$work/stand-in" .
"$work/stand-in"
"$work/stand-in" -test.v -test.run TestEveryVariant | grep -o 'this processor runs.*'

go test -vet=off -c -o "$work/kernels" .
objdump -d --no-show-raw-insn "$work/kernels" | grep -o '{vex} vpdpbusd .*' | tr -cd '0-9,\n' | sort >"$work/encoded"
grep -o '// VPDPBUSD .*' gen_avxvnni_amd64.s | tr -cd '0-9,\n' | sort >"$work/meant"
test -s "$work/meant"
cmp "$work/meant" "$work/encoded"
echo "$(wc -l <"$work/meant") AVX-VNNI instructions disassemble as meant"
