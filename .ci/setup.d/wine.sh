# shellcheck shell=bash
# Debian's wine, and a linker for the one DLL that it lacks.
command -v wine >/dev/null && command -v x86_64-w64-mingw32-ld >/dev/null || (
	elevate=(env DEBIAN_FRONTEND=noninteractive)
	((EUID == 0)) || elevate=(sudo "${elevate[@]}")
	"${elevate[@]}" apt-get update -qq
	"${elevate[@]}" apt-get install -qq --yes --no-install-recommends wine wine64 binutils-mingw-w64-x86-64 >/dev/null
)
