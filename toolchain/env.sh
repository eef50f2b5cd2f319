# shellcheck shell=bash
# Installs the pinned toolchain into the user's cache folder, and puts it on the path.
# Sourced by ./dev, which sets $root.

: "${root:?must be set to the checkout}"
cache="${TRAIND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/traind}"
prefix="$cache/env"

create_conda_environment() {
  local packages
  mapfile -t packages < <(grep -v '^#' "$root/toolchain/conda.txt")
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$prefix" --override-channels \
      --channel conda-forge "${packages[@]}"
  else
    python3 -m venv "$cache/bootstrap"
    "$cache/bootstrap/bin/pip" install --quiet 'py-rattler==0.30.*'
    "$cache/bootstrap/bin/python" "$root/toolchain/create_environment.py" "$prefix" "${packages[@]}"
  fi
}

install_toolchain() (
  mkdir -p "$cache"
  exec 9>"$cache/install.lock"
  flock 9
  if ! cmp --silent "$root/toolchain/conda.txt" "$prefix/conda.txt"; then
    echo "Installing the toolchain into $prefix (about 10 GB, once)" >&2
    rm -rf "$prefix"
    create_conda_environment >&2
    cp "$root/toolchain/conda.txt" "$prefix/"
  fi
  if ! cmp --silent "$root/toolchain/pip.txt" "$prefix/pip.txt"; then
    "$prefix/bin/python" -m pip install --quiet --no-cache-dir --root-user-action ignore \
      --requirement "$root/toolchain/pip.txt" >&2
    cp "$root/toolchain/pip.txt" "$prefix/"
  fi
)

use_toolchain() {
  install_toolchain
  export PATH="$root/build/bin:$prefix/bin:$PATH"
  export TRAIND_TOOLCHAIN="$prefix"
  export CC="$prefix/bin/x86_64-conda-linux-gnu-gcc" CXX="$prefix/bin/x86_64-conda-linux-gnu-g++"
  export CARGO_TARGET_DIR="$cache/cargo" CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER="$CC"
  export CCACHE_DIR="$cache/ccache" CCACHE_BASEDIR="$root" CCACHE_NOHASHDIR=1
  export PYTHONNOUSERSITE=1
}
