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
cmake --install "$build" --prefix "$bundle" --strip >&2
rm -r "$bundle"/{include,lib/cmake,lib/twinrun/plugins/twinrun-onnxruntime.so}

needed=$(ldd "$bundle/bin/twinrun" "$bundle/lib/twinrun/plugins/twinrun-opencl.so" |
  awk -v prefix="$prefix/" '$2 == "=>" && index($3, prefix) == 1 { print $1 }' | sort -u)
for name in $needed; do
  # A library that has several names is packed once.
  file=$(basename "$(realpath "$prefix/lib/$name")")
  cp -u "$prefix/lib/$file" "$bundle/lib/"
  [[ $file == "$name" ]] || ln -s "$file" "$bundle/lib/$name"
done

mkdir "$bundle/models"
cp "$root/models/digits/model.onnx" "$bundle/models/digits.onnx"
python "$root/scripts/small_models.py" "$bundle/models"
cp "$root/scripts/gpu_check.sh" "$bundle/check"
cp "$root/benchmarks/sgemm.sh" "$bundle/sgemm"
cp "$build/bin/twinrun-clblast-sgemm" "$bundle/bin/"
cp "$root/LICENSE" "$bundle/"

tar -C "$work" -czf "$archive.part" twinrun-gpu
size=$(stat -c %s "$archive.part")
((size < most_bytes)) || { echo "the bundle has $size bytes, over the limit of $most_bytes" >&2; exit 1; }
mv "$archive.part" "$archive"
echo "$archive: $((size / 1000000)) MB. Unpack it on the GPU's machine, and run twinrun-gpu/check."
