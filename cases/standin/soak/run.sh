#!/bin/sh
# Shows the supervisor's memory and CPU time. Usage: run.sh [--tensors | --training] [COUNT].
# It makes 100 million driver calls, 100 million tensors, or a million launches at training's pace.
set -eu
program=soak
case "${1:-}" in --tensors | --training) program=${1#--} && shift ;; esac
cd "$(dirname "$0")/../../.."
driver=$(cargo run --quiet --release -p cuwhy-standin)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cc -g -O1 -pthread "cases/standin/soak/$program.c" -o "$work/soak" -L "$driver" -lcuda
LD_LIBRARY_PATH=$driver STANDIN_STATE=$work \
    cargo run --quiet --release -p cuwhy -- run --out "$work/recording" -- "$work/soak" "$@"
du -sh "$work/recording"
