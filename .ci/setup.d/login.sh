# shellcheck shell=bash
# systemd's parser and GLib's launcher, which read the entries for starting at login.
command -v systemd-analyze >/dev/null && command -v gio >/dev/null || (
	elevate=(env DEBIAN_FRONTEND=noninteractive)
	((EUID == 0)) || elevate=(sudo "${elevate[@]}")
	"${elevate[@]}" apt-get update -qq
	"${elevate[@]}" apt-get install -qq --yes --no-install-recommends systemd libglib2.0-bin >/dev/null
)
