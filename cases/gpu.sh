#!/bin/sh
# Runs all of the doctor's checks that need a GPU, on a machine that needs no Rust.
#   gpu.sh build DIR      puts stripped binaries in DIR
#   gpu.sh run DIR OUT    the cases, the benchmark and the demo's recordings; results go to OUT
set -eu
cd "$(dirname "$0")/.."
case "${1:-}" in
build)
    cargo build --release -p cuwhy -p cuwhy-cases
    mkdir -p "$2"
    for binary in cuwhy cuwhy-cases; do
        strip -o "$2/$binary" "${CARGO_TARGET_DIR:-target}/release/$binary"
    done
    ;;
run)
    bin=$(realpath "$2") out=$(realpath "$3") status=0
    "$bin/cuwhy-cases" --gpu --out "$out/cases" --bin "$(mktemp -d)" >"$out/cases.txt" || status=1
    python3 bench/overhead.py --cuwhy "$bin/cuwhy" >"$out/overhead.txt" || status=1
    for demo in hang fault bad-launch stall; do
        mkdir -p "$out/demo-$demo"
        (cd "$out/demo-$demo" && "$bin/cuwhy" demo "$demo" 2>report.txt) || status=1
    done
    cat "$out/cases.txt" "$out/overhead.txt"
    exit $status
    ;;
*)
    sed -n '2,4s/^# *//p' cases/gpu.sh >&2
    exit 2
    ;;
esac
