#!/usr/bin/env bash
# Runs the Windows build under wine: the tests of the packages that have Windows code or paths, and e2e/windows.
(
	set -euo pipefail
	work=$(mktemp -d)
	export WINEPREFIX=$work/prefix WINEDEBUG=-all LC_ALL=C.UTF-8 WINEDLLOVERRIDES='mscoree,mshtml,winebrowser.exe,winemenubuilder.exe='
	export GOOS=windows GOARCH=amd64 CGO_ENABLED=0
	unset DISPLAY WAYLAND_DISPLAY
	trap 'wineserver --kill || true; wineserver --wait; rm -rf "$work"' EXIT
	wineboot --init >/dev/null 2>&1
	# Wine's services would otherwise start with each test, and hold its output open after it.
	wineserver --wait
	wineserver --persistent
	wineboot >/dev/null 2>&1

	# No Go program starts without ProcessPrng, which wine 8 lacks.
	dll=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
	if [[ ! -e $dll ]]; then
		printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$work/prng.def"
		x86_64-w64-mingw32-ld --shared --entry 0 -o "$dll" "$work/prng.def"
	fi
	# Nor has it the way of deleting files that Go tries first, in tests' clean-up.
	printf 'package windows\nfunc init() { TestDeleteatFallback = true }\n' >"$work/fallback.go"
	printf '{"Replace": {"%s": "%s"}}' "$(go env GOROOT)/src/internal/syscall/windows/zz_wine.go" "$work/fallback.go" >"$work/overlay.json"
	export GOFLAGS="-overlay=$work/overlay.json"

	go test -vet=off -exec wine -short -timeout 4m ./internal/{sys/...,cli/...,tools/doctor,hub,engine/ple,files/statedir,files/storage,front/supervisor}
	go build -o "$work/strata.exe" ./cmd/strata
	cd e2e
	STRATA_E2E_PROGRAM=Z:$work/strata.exe go test -vet=off -exec wine -count=1 -timeout 4m -v ./windows
)
