# shellcheck shell=bash
# Debian's Chromium, for the end-to-end tests of the web page.
command -v chromium >/dev/null || (
	elevate=(env DEBIAN_FRONTEND=noninteractive)
	((EUID == 0)) || elevate=(sudo "${elevate[@]}")
	"${elevate[@]}" apt-get update -qq
	"${elevate[@]}" apt-get install -qq --yes --no-install-recommends chromium fonts-dejavu-core >/dev/null
)
