#!/usr/bin/env bash
# gpu_bundle.sh BUILD PREFIX ARCHIVE: packs what verifies and times the opencl backend on a machine without a network.
# PREFIX is the environment that the libraries come from. The machine brings only glibc and its GPU's driver.
set -euo pipefail
build=$1 prefix=$2 archive=$3
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
most_bytes=60000000

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/twinrun-gpu
# This comes first, since the installation's list of licences must be the one that stays.
install -D "$build/bin/twinrun-clblast-sgemm" "$bundle/bin/twinrun-clblast-sgemm"
python "$root/scripts/bundle.py" --environment "$prefix" --nm "$(g++ -print-prog-name=nm)" \
  --strip "$(g++ -print-prog-name=strip)" "$bundle" "$bundle"/bin/*
cmake --install "$build" --prefix "$bundle" --strip >&2
rm -r "$bundle"/{include,lib/cmake,lib/twinrun/plugins/twinrun-onnxruntime.so}

# Such a machine may lack the loader of OpenCL drivers.
cp "$prefix/lib/libOpenCL.so.1" "$bundle/lib/twinrun/"

mkdir "$bundle/models"
cp "$root/models/digits/model.onnx" "$bundle/models/digits.onnx"
python "$root/scripts/small_models.py" "$bundle/models"
cp "$root/scripts/gpu_check.sh" "$bundle/check"
cp "$root/benchmarks/sgemm.sh" "$bundle/sgemm"

tar -C "$work" -czf "$archive.part" twinrun-gpu
size=$(stat -c %s "$archive.part")
((size < most_bytes)) || { echo "the bundle has $size bytes, over the limit of $most_bytes" >&2; exit 1; }
mv "$archive.part" "$archive"
echo "$archive: $((size / 1000000)) MB. Unpack it on the GPU's machine, and run twinrun-gpu/check."
