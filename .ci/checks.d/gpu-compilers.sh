#!/usr/bin/env bash
# Compiles every pipeline, at the real shapes and with each release's types, with Mesa's compilers for NVIDIA's and
# AMD's cards, and fails if one spills registers to memory. Mesa's drm-shim stands in for a card's kernel driver, so no
# GPU is needed, and nothing is executed. It needs Go and a Debian system, and installs nothing.
set -euo pipefail
cd "$(dirname "$0")/../../internal/engine/device/vulkan"
mesa=${STRATA_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/strata-ci}/mesa
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Unpacks a recent Mesa and all that it needs, down to the C library, with an apt that knows nothing of this system.
unpack_mesa() (
	mirror=$(sed -nE 's#^(URIs:|deb) +(\[[^]]*\] +)?([^ ]+/debian)/?( .*)?$#\3#p' \
		/etc/apt/sources.list /etc/apt/sources.list.d/* 2>/dev/null | sed -n 1p) || true
	: "${mirror:?apt has no Debian mirror among its sources}"
	cd "$work"
	mkdir -p apt/{etc/apt/preferences.d,var/lib/apt/lists/partial,var/cache/apt/archives/partial} mesa
	for suite in trixie trixie-backports; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done >apt/etc/apt/sources.list
	apt=(apt-get -qq -o "Dir=$work/apt" -o Dir::State::status=/dev/null -o Debug::NoLocking=1
		-o "APT::Sandbox::User=$(id -un)")
	"${apt[@]}" update
	"${apt[@]}" install --yes --download-only --no-install-recommends \
		mesa-vulkan-drivers/trixie-backports mesa-drm-shim/trixie-backports libvulkan1
	find apt -name '*.deb' -exec dpkg --extract {} mesa \;
	mkdir -p "${mesa%/*}"
	mv mesa "$mesa"
)
[[ -d $mesa ]] || unpack_mesa
libraries=$mesa/usr/lib/x86_64-linux-gnu
CGO_ENABLED=0 go test -c -o "$work/tests" .

# check CARD DRIVER SHIM CHIP=ID
check() {
	timeout --signal KILL 600 env -u VK_ICD_FILENAMES -u VK_LAYER_PATH "$4" CI=true "STRATA_TEST_CARD=$1" \
		"VK_DRIVER_FILES=$mesa/usr/share/vulkan/icd.d/$2_icd.json" MESA_SHADER_CACHE_DISABLE=true \
		'VK_LOADER_LAYERS_DISABLE=~implicit~' "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
		--preload "$libraries/lib$3_noop_drm_shim.so" "$work/tests" -test.run EveryPipelineCompiles \
		>"$work/$1.log" 2>&1 || echo "summary: $1: FAILED" >>"$work/$1.log"
}
{
	check "RTX 30" nouveau nouveau NOUVEAU_CHIPSET=172
	check "RX 6800" radeon amdgpu AMDGPU_GPU_ID=navi21
} &
check "RX 7900" radeon amdgpu AMDGPU_GPU_ID=navi31
check "RX 9070" radeon amdgpu AMDGPU_GPU_ID=gfx1201
wait

grep -vE '^(summary: |PASS$)' "$work"/*.log | sed "s|^$work/||; 60q" || true
cat "$work"/*.log | sed -n 's/^summary: //p' | tee "$work/summary"
[[ $(grep -c ' pipelines, 0 spill' "$work/summary") == 4 ]] && ! grep -q FAILED "$work/summary"
