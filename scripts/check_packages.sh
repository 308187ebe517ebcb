#!/usr/bin/env bash
# check_packages.sh PYTHON: installs Twinrun in each way that users do, and uses it with the build folder and the
# conda environment moved away. PYTHON, cmake and c++ are the system's. The git URL gives the last commit.
set -euo pipefail
python=$1
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/environment.sh"
prefix=$("$root/dev" environment)
[[ $(realpath "$(command -v "$python")") != "$prefix"/* ]] || die "$python is the environment's; use a shell without it on PATH"
work=$(mktemp -d)

put_back() {
  [[ ! -e $prefix.away ]] || mv -T "$prefix.away" "$prefix"
  [[ ! -e $root/build.away ]] || mv -T "$root/build.away" "$root/build"
  rm -rf "$work"
}
trap put_back EXIT

install_neighbours() {
  "$python" -m venv "$neighbours"
  "$neighbours/bin/pip" install --quiet --requirement "$root/tests/installed/requirements.txt"
}

# use_package VENV
use_package() {
  local model
  model=$("$1/bin/python" -c "import twinrun; print(twinrun.EXAMPLE_MODEL)")
  "$1/bin/python" examples/classify.py
  "$1/bin/twinrun" run "$model"
  "$1/bin/twinrun" verify "$model" --steps
  "$1/bin/twinrun" exec --verify -- "$1/bin/python" -c "
import numpy, onnxruntime
onnxruntime.InferenceSession('$model').run(None, {'image': numpy.ones((1, 1, 8, 8), 'f')})" 2>&1 | grep ': right,'
  use_stand_in "$1"/lib/python3.??/site-packages/twinrun
}

# use_stand_in PREFIX
use_stand_in() {
  local folder=$work/$1/lib/twinrun/onnxruntime
  c++ -std=c++17 -I onnxruntime examples/onnxruntime_client.cpp -o client -L "$folder" -lonnxruntime -Wl,-rpath,"$folder"
  "$1/bin/twinrun" exec --verify -- ./client "$1/share/twinrun/digits/model.onnx" 2>&1 | grep ': right,'
}

version_of() { "$1" -c "import sys; print(*sys.version_info[:2], sep='')"; }
newest() { ls -t "$@" | head -n 1; }

version=$(version_of "$python")
"$root/dev" wheel
((version > 310)) || "$root/dev" wheel "$python"
"$root/dev" archive
stable_wheel=$(newest "$root"/dist/twinrun-*-abi3-manylinux*.whl)
((version > 311)) && wheel=$stable_wheel || wheel=$(newest "$root"/dist/twinrun-*-cp"$version"-manylinux*.whl)

install_newer_python() {
  "$(find_installer)" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge python=3.14
}
create_once "$cache/python-3.14" install_newer_python "$cache/python-3.14"

cd "$work"
cp -r "$root/examples" "$root/tests/installed" .
cp -r "$prefix/include/onnxruntime/core/session" onnxruntime
for source in wheel git; do "$python" -m venv "from-$source"; done
from-wheel/bin/pip install --quiet "$wheel"
"$cache/python-3.14/bin/python" -m venv from-stable-wheel
from-stable-wheel/bin/pip install --quiet "$stable_wheel"
from-git/bin/pip install --quiet "git+file://$root"
mkdir unpacked
tar -xf "$(newest "$root"/dist/twinrun-*.tar.gz)" -C unpacked --strip-components 1

neighbours=$cache/neighbours-$version-$(digest "$root/tests/installed/requirements.txt")
create_once "$neighbours" install_neighbours
"$neighbours/bin/pip" install --quiet --force-reinstall --no-deps "$wheel"
"$neighbours/bin/pip" install --quiet "$wheel[ray,onnx]"

say "moving $prefix and $root/build away"
mv -T "$prefix" "$prefix.away"
mv -T "$root/build" "$root/build.away"

say "the wheel"
use_package from-wheel
say "the stable ABI's wheel, on a newer Python than it was built for"
use_package from-stable-wheel
say "the git URL"
use_package from-git
say "the archive"
cmake -S examples -B consumer -DCMAKE_PREFIX_PATH="$work/unpacked" --log-level=WARNING
cmake --build consumer --parallel "$(nproc)"
consumer/classify unpacked/share/twinrun/digits/model.onnx
unpacked/bin/twinrun verify unpacked/share/twinrun/digits/model.onnx
use_stand_in unpacked
say "the wheel among other packages"
"$neighbours/bin/python" -m pytest -q installed
