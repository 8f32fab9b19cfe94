#!/bin/sh
# Installs the programs that the tests need, redis-server, tmux and openssl, and a C++ compiler with
# cppzmq and msgpack, where they are missing.
# As root they come from Debian's packages; otherwise they go into .venv/tools, without root.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.venv/tools
PATH=$PATH:$tools/bin

missing=
for program in redis-server tmux openssl; do
    command -v $program >/dev/null || missing="$missing $program"
done
debian=$missing forge=$missing
if ! printf '#include <zmq.hpp>\n#include <msgpack.hpp>\n' |
    c++ -E -DMSGPACK_NO_BOOST -I"$tools/include" -x c++ - >/dev/null 2>&1; then
    debian="$debian g++ cppzmq-dev libmsgpack-cxx-dev"
    forge="$forge cxx-compiler cppzmq msgpack-cxx"
fi
[ -n "$debian" ] || exit 0

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends $debian
elif [ -n "$conda" ]; then
    action=create && [ ! -d "$tools" ] || action=install
    "$conda" $action -q -y -p "$tools" --override-channels -c conda-forge $forge
else
    echo "The tests need$debian. Install micromamba, or run: sudo apt-get install$debian" >&2
    exit 1
fi
