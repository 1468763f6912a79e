# shellcheck shell=bash
# Claude Code, Codex and Debian's HAProxy, for the end-to-end tests of the APIs.
install_claude() { install_npm "$@"; }
install_codex() { install_npm "$@"; }
install claude node_modules/@anthropic-ai/claude-code-linux-x64 @anthropic-ai/claude-code-linux-x64@2.1.358
install codex node_modules/@openai/codex/vendor/x86_64-unknown-linux-musl/bin @openai/codex@0.177.3-linux-x64

PATH=$PATH:/usr/sbin
install_debian haproxy
