#!/usr/bin/env bash
# run.sh BUILD FOLDER SECONDS [TARGET...]: runs each target under libFuzzer. FOLDER keeps what they have learnt and found.
set -euo pipefail
build=$1 folder=$2 seconds=$3
shift 3
(($#)) || set -- run onnx ngraph npy settings

fuzz() {
  local log=$folder/$1.log
  mkdir -p "$folder/corpus/$1"
  if "$build/bin/twinrun-libfuzzer" "$1" -max_total_time="$seconds" -max_len=16384 -timeout=60 -rss_limit_mb=4096 \
    -malloc_limit_mb=1024 -artifact_prefix="$folder/$1-" "$folder/corpus/$1" "$folder/seeds/$1" 2>"$log"; then
    echo "$1: $(tail -n 1 "$log")"
  else
    echo "$1: a finding; see $log"
    return 1
  fi
}
export -f fuzz
export build folder seconds
printf '%s\n' "$@" | xargs --max-procs "$(nproc)" -I{} bash -c 'fuzz {}'
