# Sourced by ./dev on x86-64: the cross compiler, QEMU and the libraries for AArch64, outside the checkout.

onnx_source=onnx-1.22.0
onnx_source_sha256=ef40c0aaf0b643857ea9306fc7eddce17eaf9fb0407e4801f1fc5758443a38e0

install_cross_tools() {
  "$(find_installer)" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
    gxx_impl_linux-aarch64=15.2.0 sysroot_linux-aarch64=2.39 qemu-execve-aarch64=10.2.2 libprotobuf=6.33.5
}

install_conda_libraries() {
  CONDA_SUBDIR=linux-aarch64 CONDA_OVERRIDE_GLIBC=2.39 "$(find_installer)" create --yes --quiet --prefix "$1" \
    --override-channels --channel conda-forge \
    libprotobuf=6.33.5 re2=2025.11.05 libhwy=1.3.0 openblas=0.3.30 fmt=12.1.0 spdlog=1.17.0 nlohmann_json=3.12.0 libiconv
}

# From Debian's packages for arm64. The system's own apt state is left as it is.
install_leptonica() {
  local state=$1/apt package
  local apt=(apt-get -qq -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state"
    -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=1)
  command -v apt-get >/dev/null || die "the cross build takes Leptonica from Debian, and so needs apt-get"
  mkdir -p "$state"/{lists,archives}/partial
  "${apt[@]}" update || say "apt-get could not read all its sources"
  "${apt[@]}" install --yes --download-only --no-install-recommends libleptonica-dev
  for package in "$state"/archives/*.deb; do
    [[ ${package##*/} == @(libc6|libgcc|libstdc++|gcc)* ]] || dpkg-deb --extract "$package" "$state/files"
  done
  cp -a --no-clobber "$state"/files/{,usr/}lib/aarch64-linux-gnu/*.so* "$1/lib" || true
  cp -a "$state/files/usr/include/leptonica" "$1/include"
  rm -rf "$state"
}

install_onnx() {
  local work=$1/onnx-build
  python -m pip download --quiet --no-deps --no-binary onnx --no-build-isolation --dest "$work" "${onnx_source/-/==}"
  sha256sum --check --status <<<"$onnx_source_sha256  $work/$onnx_source.tar.gz" || die "$onnx_source has the wrong checksum"
  tar -xf "$work/$onnx_source.tar.gz" -C "$work"
  cmake -S "$work/$onnx_source" -B "$work/build" -G Ninja --log-level=WARNING --toolchain "$root/cmake/aarch64.cmake" \
    -DCMAKE_CXX_FLAGS="-O1 -DNDEBUG" -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_PREFIX="$1" -DCMAKE_POSITION_INDEPENDENT_CODE=ON \
    -DCMAKE_FIND_PACKAGE_PREFER_CONFIG=ON -Dprotobuf_MODULE_COMPATIBLE=ON -DONNX_USE_PROTOBUF_SHARED_LIBS=ON \
    -DProtobuf_PROTOC_EXECUTABLE="$TWINRUN_CROSS_TOOLS/bin/protoc" -DONNX_USE_UNITY_BUILD=ON \
    -DPython_EXECUTABLE="$prefix/bin/python"
  cmake --build "$work/build" --parallel "$(nproc)" --target install
  rm -rf "$work"
}

install_aarch64_libraries() {
  say "installing the libraries for AArch64 in $1 (once, some minutes)"
  install_conda_libraries "$1"
  install_leptonica "$1"
  install_onnx "$1"
  # These are headers alone, and the same for every processor.
  cp -r "$prefix"/include/{CLI,onnxruntime} "$1/include"
  mkdir -p "$1/share/cmake"
  cp -r "$prefix/share/cmake/CLI11" "$1/share/cmake"
}

use_cross_tools() {
  export TWINRUN_CROSS_TOOLS=$cache/aarch64-$(digest "$root/scripts/aarch64.sh")/tools
  create_once "$TWINRUN_CROSS_TOOLS" install_cross_tools "$TWINRUN_CROSS_TOOLS"
}

use_aarch64_environment() {
  use_cross_tools
  export TWINRUN_CROSS_LIBRARIES=${TWINRUN_CROSS_TOOLS%/*}/libraries
  create_once "$TWINRUN_CROSS_LIBRARIES" install_aarch64_libraries "$TWINRUN_CROSS_LIBRARIES"
}
