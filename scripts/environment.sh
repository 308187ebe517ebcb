# Sourced by ./dev: creates the package environments, outside the checkout. Prints to standard error only.

cache=${TWINRUN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/twinrun}
micromamba_version=2.9.0-0
processor=$(uname -m)
case $processor in
  x86_64) platform=linux-64 micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3 ;;
  aarch64) platform=linux-aarch64 micromamba_sha256=9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7 ;;
  *) platform= ;;
esac

say() { echo "dev: $*" >&2; }
die() { say "$@"; exit 2; }
digest() { cat "$@" | sha256sum | cut -c1-12; }

# Prints the path of a conda-compatible installer, fetching micromamba if PATH has none.
find_installer() {
  local name fetched=$cache/micromamba-$micromamba_version/micromamba
  for name in micromamba mamba conda; do
    command -v "$name" && return
  done
  if [[ ! -x $fetched ]]; then
    [[ $(uname -s) == Linux && -n $platform ]] || die "install micromamba, mamba or conda first"
    local url=https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_version/micromamba-$platform
    say "fetching micromamba $micromamba_version"
    mkdir -p "$(dirname "$fetched")"
    curl -fsSL "$url" -o "$fetched.part" || wget -q "$url" -O "$fetched.part" ||
      die "could not download $url; install micromamba, mamba or conda, and try again"
    sha256sum --check --status <<<"$micromamba_sha256  $fetched.part" || die "the download of $url has the wrong checksum"
    chmod +x "$fetched.part"
    mv "$fetched.part" "$fetched"
  fi
  echo "$fetched"
}

# create_once DIR COMMAND...: runs COMMAND to fill DIR, unless an earlier call got to its end.
create_once() {
  local dir=$1
  shift
  [[ -e $dir/.complete ]] && return
  mkdir -p "$(dirname "$dir")"
  (
    flock 9
    [[ -e $dir/.complete ]] && exit
    rm -rf "$dir"
    "$@" >&2
    touch "$dir/.complete"
  ) 9>"$dir.lock"
}

install_main_environment() {
  local installer
  installer=$(find_installer)
  say "installing the compiler and libraries in $prefix (once, a few minutes)"
  # oneDNN serves only x86.
  [[ $processor == x86_64 ]] && cat "$root/environment.yml" >"$prefix.yml" || grep -v onednn= "$root/environment.yml" >"$prefix.yml"
  "$installer" env create --yes --quiet --prefix "$prefix" --file "$prefix.yml"
}

# An environment is named after its description, so checkouts of different commits never disturb each other.
use_main_environment() {
  prefix=$cache/env-$(digest "$root/environment.yml")
  create_once "$prefix" install_main_environment
  # The cache may lie behind a link, and the compiler reports resolved paths.
  prefix=$(realpath "$prefix")
  # The last folder has ar, nm and strip, for a machine without its own.
  export PATH=$prefix/bin:$PATH:$prefix/$processor-conda-linux-gnu/bin
  export CMAKE_PREFIX_PATH=$prefix CXX=$prefix/bin/g++ TWINRUN_CACHE=$cache
  export CCACHE_DIR=$cache/ccache CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 PYTHONNOUSERSITE=1
}

install_peer_environment() {
  say "installing the export tools and the peer runtimes in $peers (once, several GB)"
  "$prefix/bin/python" -m venv "$peers"
  "$peers/bin/pip" install --quiet --requirement "$root/models/requirements.txt"
}

use_peer_environment() {
  peers=$cache/peers-$(digest "$root/models/requirements.txt")
  create_once "$peers" install_peer_environment
}

# install_beside_peers DIR REQUIREMENTS: an environment that sees the peers' packages too, so that torch is installed once.
install_beside_peers() {
  say "installing $2 in $1 (once, some minutes)"
  "$prefix/bin/python" -m venv "$1"
  echo "$peers"/lib/python*/site-packages >"$(echo "$1"/lib/python*/site-packages)/peers.pth"
  "$1/bin/pip" install --quiet --requirement "$2"
}

use_apps_environment() {
  local requirements=$root/benchmarks/apps/requirements.txt
  apps=$cache/apps-$(digest "$requirements" "$root/models/requirements.txt")
  create_once "$apps" install_beside_peers "$apps" "$requirements"
}

# llama.cpp is compiled for this processor, so neither the environment nor pip's wheel may serve another.
use_llm_environment() {
  local requirements=$root/benchmarks/llm/requirements.txt
  llm=$cache/llm-$(digest "$requirements" "$root/models/requirements.txt" <(grep -m1 ^flags /proc/cpuinfo))
  PIP_NO_CACHE_DIR=1 CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
    create_once "$llm" install_beside_peers "$llm" "$requirements"
}

install_wheel_tools() {
  "$(find_installer)" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge python=3.12 pip
  "$1/bin/pip" install --quiet auditwheel==6.8.2
}

# Python 3.12 is the oldest that the stable ABI's wheel serves.
use_wheel_tools() {
  wheel_tools=$cache/wheel-tools-3.12-6.8.2
  create_once "$wheel_tools" install_wheel_tools "$wheel_tools"
}

install_libfuzzer() {
  "$(find_installer)" create --yes --quiet --no-deps --prefix "$1" --override-channels --channel conda-forge \
    "compiler-rt22_$platform=22.1.5"
}

use_libfuzzer() {
  create_once "$cache/compiler-rt-22.1.5" install_libfuzzer "$cache/compiler-rt-22.1.5"
  libfuzzer=$cache/compiler-rt-22.1.5/lib/clang/22/lib/linux/libclang_rt.fuzzer_no_main-$processor.a
}
