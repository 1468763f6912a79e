# shellcheck shell=bash
# Debian's Chromium, for the end-to-end tests of the web page.
install_debian chromium fonts-dejavu-core
