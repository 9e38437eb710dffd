#!/bin/sh
# Shows that memory stays flat under `cuwhy run`. Usage: run.sh [CALLS], 100 million by default.
set -eu
cd "$(dirname "$0")/../../.."
driver=$(cargo run --quiet --release -p cuwhy-standin)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cc -g -O1 -pthread cases/standin/soak/soak.c -o "$work/soak" -L "$driver" -lcuda
LD_LIBRARY_PATH=$driver STANDIN_STATE=$work \
    cargo run --quiet --release -p cuwhy -- run --out "$work/recording" -- "$work/soak" "$@"
du -sh "$work/recording"
