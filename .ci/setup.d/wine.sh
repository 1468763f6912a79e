# shellcheck shell=bash
# Debian's wine, and a linker for the one DLL that it lacks.
install_debian wine wine64 binutils-mingw-w64-x86-64
