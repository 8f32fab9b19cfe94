#!/bin/sh
# Installs the programs that the tests need, redis-server, tmux and openssl, where they are missing.
# As root they come from Debian's packages; otherwise they go into .venv/tools, without root.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.venv/tools
PATH=$PATH:$tools/bin

missing=
for program in redis-server tmux openssl; do
    command -v $program >/dev/null || missing="$missing $program"
done
[ -n "$missing" ] || exit 0

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends $missing
elif [ -n "$conda" ]; then
    "$conda" create -q -y -p "$tools" --override-channels -c conda-forge $missing
else
    echo "The tests need$missing. Install micromamba, or run: sudo apt-get install$missing" >&2
    exit 1
fi
