# shellcheck shell=bash
# systemd's parser and GLib's launcher, which read the entries for starting at login.
install_debian systemd libglib2.0-bin
