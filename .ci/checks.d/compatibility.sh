#!/usr/bin/env bash
# Holds this build against the released one: it must use what that has stored, and keep its commands, flags, reply
# fields and metrics. The release is built once, from the repository's history.
set -euo pipefail
cd "$(dirname "$0")/../.."

release=e1d53c0
tools=${STRATA_CI_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/strata-ci}
program=$tools/release-$release/strata

if [[ ! -x $program ]]; then
	if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
		echo "this clone lacks the released commit $release: if it is shallow, run 'git fetch --unshallow'" >&2
		exit 1
	fi
	source=$(mktemp -d)
	trap 'rm -rf "$source"' EXIT
	git archive "$release" | tar -C "$source" -xf -
	CGO_ENABLED=0 go build -C "$source" -o "$program.partial" ./cmd/strata
	mv "$program.partial" "$program"
fi

STRATA_E2E_RELEASE=$(realpath "$program") \
	go test -C e2e -tags compatibility -count=1 -timeout 5m -v -run '^TestCompatibility' .
