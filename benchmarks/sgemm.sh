#!/usr/bin/env bash
# sgemm.sh BIN: times SGEMM 1023×1000×1023 in `bench-op` on opencl and in a direct CLBlast call, in alternating processes.
set -euo pipefail
bin=$1 rounds=7 runs=5

median() { printf '%s\n' "$@" | sort -g | sed -n "$(($# / 2 + 1))p"; }
field() { sed -n "s/^ *\"$1\": \([^,]*\),\?$/\1/p" <<<"$report"; }

"$bin/twinrun" backends | grep ' device:'
echo "form  twinrun ms  direct ms  speed over direct  largest error  relative RMS error"
for form in NN NT TN; do
  case $form in
    NN) problem=(--shapes 1023x1023,1023x1000) ;;
    NT) problem=(--shapes 1023x1023,1000x1023 --attr transB=1) ;;
    TN) problem=(--shapes 1023x1023,1023x1000 --attr transA=1) ;;
  esac
  ours=() theirs=()
  for ((round = 0; round < rounds; ++round)); do
    report=$("$bin/twinrun" bench-op Gemm "${problem[@]}" --backend opencl --no-fallback --runs $runs --json)
    ours+=("$(field median)")
    theirs+=("$("$bin/twinrun-clblast-sgemm" $form $runs)")
  done
  echo "$form $(median "${ours[@]}") $(median "${theirs[@]}") $(field max_abs_error) $(field relative_rms_error)" |
    awk '{ printf "%-4s %11.2f %10.2f %18.2f %14.1e %19.1e\n", $1, $2, $3, $3 / $2, $4, $5 }'
done
