#!/bin/sh
# Runs all of the doctor's checks that need a GPU, on a machine that needs no Rust.
#   gpu.sh build DIR               puts the wheel and the cases' runner in DIR
#   gpu.sh run DIR OUT [PART...]   installs that wheel, and runs these parts or all:
#                                  cases guarded tools installed profiles overhead ddp guard demos. Results go to OUT
set -eu
cd "$(dirname "$0")/.."

cases() { "$bin/cuwhy-cases" --gpu --cuwhy "$cuwhy" --out "$out/cases" --bin "$work/built" '!standin/'; }
guarded() { "$bin/cuwhy-cases" --gpu --cuwhy "$cuwhy" --out "$out/guarded" --bin "$work/built" --flag=--guard healthy/ '!standin/' '!.guarded'; }
tools() { mkdir -p "$out/tools" && python3 cases/tools.py "$cuwhy" "$out/tools"; }
installed() { python3 cases/installed.py "$cuwhy" "$out/installed"; }
profiles() { python3 bench/profiles.py "$cuwhy" "$out/profiles"; }
overhead() {
    python3 bench/overhead.py --cuwhy "$cuwhy" &&
        python3 bench/overhead.py --cuwhy "$cuwhy" --only marks threads timing startup idle count
}
ddp() { python3 bench/ddp.py --cuwhy "$cuwhy"; }
guard() { python3 bench/guard.py --cuwhy "$cuwhy"; }
demos() {
    for demo in hang fault bad-launch stall; do
        mkdir -p "$out/demo-$demo"
        (cd "$out/demo-$demo" && "$cuwhy" demo "$demo" 2>&1) || return
    done
}

case "${1:-}" in
build)
    mkdir -p "$2"
    rm -f "$2"/cuwhy-*.whl
    WHEELS=$2 .ci/wheel
    cargo build --release -p cuwhy-cases
    strip -o "$2/cuwhy-cases" "${CARGO_TARGET_DIR:-target}/release/cuwhy-cases"
    ;;
run)
    bin=$(realpath "$2") out=$(realpath "$3") work=$(mktemp -d) status=0
    trap 'rm -rf "$work"' EXIT
    python3 -m pip install --quiet --no-index --target "$work/site" "$bin"/cuwhy-*.whl
    cuwhy=$work/site/bin/cuwhy
    shift 3
    [ $# -gt 0 ] || set -- cases guarded tools installed profiles overhead ddp guard demos
    for part; do
        "$part" >"$out/$part.txt" || status=1
        cat "$out/$part.txt"
    done
    exit $status
    ;;
*)
    sed -n '2,5s/^# //p' cases/gpu.sh >&2
    exit 2
    ;;
esac
