#!/usr/bin/env bash
# Checks the web page's types and lint, and that the committed bundle is what its source builds. It works on a copy,
# which keeps npm's packages out of the checkout.
(
	set -euo pipefail
	web=$PWD/internal/front/web
	copy=$(mktemp -d)
	trap 'rm -rf "$copy"' EXIT
	tar -C "$web" --exclude node_modules -cf - ui | tar -C "$copy" -xf -
	cd "$copy/ui"
	npm ci --silent --no-audit --prefer-offline
	npm run --silent check
	npm run --silent build
	if ! diff -rq "$copy/dist" "$web/dist"; then
		echo "the web page's bundle is out of date: run 'npm ci && npm run build' in internal/front/web/ui and commit the result" >&2
		exit 1
	fi
)
