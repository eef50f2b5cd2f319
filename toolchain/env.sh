# shellcheck shell=bash
# Installs the pinned toolchain into the user's cache folder, and puts it on the path.
# Sourced by ./dev, which sets $root.

: "${root:?must be set to the checkout}"
cache="${TRAIND_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/traind}"
prefix="$cache/env"
operations="$cache/operations"
llama_cpp="$cache/llama-cpp"

create_conda_environment() {
  local list="$1" folder="$2" packages
  mapfile -t packages < <(grep -v '^#' "$root/toolchain/$list")
  if command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$folder" --override-channels \
      --channel conda-forge "${packages[@]}"
  else
    python3 -m venv "$cache/bootstrap"
    "$cache/bootstrap/bin/pip" install --quiet 'py-rattler==0.30.*'
    "$cache/bootstrap/bin/python" "$root/toolchain/create_environment.py" "$folder" "${packages[@]}"
  fi
}

# A folder keeps a copy of each list that is installed in it.
install_conda_list() {
  local list="$1" folder="$2" size="$3"
  cmp --silent "$root/toolchain/$list" "$folder/$list" && return
  echo "Installing toolchain/$list into $folder (about $size, once)"
  rm -rf "$folder"
  create_conda_environment "$list" "$folder"
  cp "$root/toolchain/$list" "$folder/"
}

install_pip_list() {
  local list="$1"
  cmp --silent "$root/toolchain/$list" "$prefix/$list" && return
  "$prefix/bin/python" -m pip install --quiet --no-cache-dir --root-user-action ignore \
    --requirement "$root/toolchain/$list"
  cp "$root/toolchain/$list" "$prefix/"
}

# The build gets ggml's base library alone, so that no program searches llama.cpp's folder.
install_ggml() {
  local list=llama-cpp.txt
  install_conda_list "$list" "$llama_cpp" "1 GB"
  cmp --silent "$root/toolchain/$list" "$prefix/$list" && return
  cp "$llama_cpp"/include/{ggml,gguf}.h "$prefix/include/"
  cp --no-dereference --remove-destination "$llama_cpp"/lib/libggml-base.so* "$prefix/lib/"
  # The archive lists each library's licence from such a record.
  mkdir -p "$prefix/borrowed-meta"
  cp "$llama_cpp"/conda-meta/llama.cpp-*.json "$prefix/borrowed-meta/llama.cpp.json"
  cp "$root/toolchain/$list" "$prefix/"
}

install_toolchain() (
  mkdir -p "$cache"
  exec 9>"$cache/install.lock"
  flock 9
  install_conda_list conda.txt "$prefix" "10 GB"
  install_pip_list pip.txt
  install_pip_list operations-pip.txt
  install_ggml
) >&2

# Only the tests need these. Call it after use_toolchain.
install_operations() (
  exec 9>"$cache/install.lock"
  flock 9
  install_conda_list operations.txt "$operations" "1 GB"
) >&2

use_toolchain() {
  install_toolchain
  export PATH="$root/build/bin:$prefix/bin:$operations/bin:$llama_cpp/bin:$PATH"
  export TRAIND_TOOLCHAIN="$prefix"
  export CC="$prefix/bin/x86_64-conda-linux-gnu-gcc" CXX="$prefix/bin/x86_64-conda-linux-gnu-g++"
  export CARGO_TARGET_DIR="$cache/cargo" CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER="$CC"
  # CCACHE_DEPEND spares each miss a run of the preprocessor.
  export CCACHE_DIR="$cache/ccache" CCACHE_BASEDIR="$root" CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
  export PYTHONNOUSERSITE=1
}
