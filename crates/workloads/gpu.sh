#!/usr/bin/env bash
# The workloads' checks on a real GPU, which may be in a machine that has no Rust.
#   gpu.sh build DIR          puts the program, its tests and its benchmark in DIR
#   gpu.sh run DIR [PART...]  runs these parts, or all: tests sanitizer table large realtime plants
# The last two need `cuwhy`, on the PATH or in $CUWHY.
set -euo pipefail
crate=$(cd "$(dirname "$0")" && pwd)
cuwhy=${CUWHY:-cuwhy}

build() {
  mkdir -p "$1"
  cargo build --manifest-path "$crate/Cargo.toml" --release --test workloads --bench beside_peers \
    --message-format json-render-diagnostics | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' |
    while read -r path; do
      strip --strip-debug -o "$1/$(basename "$path" | sed -E 's/-[0-9a-f]{16}$//')" "$path"
    done
}

tests() { "$dir/workloads" --ignored --quiet --test-threads 4; }

table() { "$dir/beside_peers" --bench; }

# The tools are slow and use one core each, so every test gets a process.
sanitizer() {
  local tool status=0
  for tool in racecheck memcheck; do
    "$dir/workloads" --ignored --list | sed -n 's/: test$//p' |
      xargs -P "$(nproc)" -n 1 compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 5 \
        "$dir/workloads" --ignored --exact >"$scratch/said" 2>&1 || { cat "$scratch/said" && status=1; }
    grep -oE '(ERROR|RACECHECK) SUMMARY.*|test result: [a-zA-Z]+' "$scratch/said" | sort | uniq -c
  done
  return "$status"
}

# 4.4 GB through a pipe. A line's length divides no piece's, so pieces out of order would show.
large() {
  lines() { head -c 4400000001 < <(yes "$(seq -s ' ' 1001)"); }
  cmp <(lines) <(lines | "$dir/cuwhy-workloads" copy --device cuda - -)
}

realtime() {
  "$cuwhy" run --fail-on warning -- "$dir/cuwhy-workloads" realtime --device cuda --frames 50000 --rate 2500
}

plants() {
  local plant status=0
  for plant in fault:illegal-address alloc:allocator-churn stall:slow-kernel serial:serial-kernel hang:kernel-hang; do
    "$cuwhy" run --hang-after 2s --on-hang kill --out "$scratch/${plant%:*}" -- "$dir/cuwhy-workloads" \
      realtime --device cuda --frames 1000 --rate 2000 --plant "${plant%:*}" >"$scratch/said" 2>&1 || true
    grep -F "[${plant#*:}]" "$scratch/said" || { cat "$scratch/said" && status=1; }
  done
  return "$status"
}

run() {
  local dir=$1 failed=0 part start verdict
  shift
  (($#)) || set -- tests sanitizer table large realtime plants
  scratch=$(mktemp -d)
  trap 'rm -r "$scratch"' EXIT
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
  for part; do
    start=$SECONDS verdict=ok
    "$part" || verdict=FAILED failed=1
    echo "== $part: $verdict in $((SECONDS - start)) s"
  done
  return "$failed"
}

case "${1:-} $#" in
  "build 2" | run\ [2-8]) "$@" ;;
  *) sed -n '2,5s/^# //p' "$0" >&2 && exit 2 ;;
esac
