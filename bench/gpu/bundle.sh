#!/usr/bin/env bash
# Builds the GPU check for a host that has a driver, the same torch wheel, transformers and PEFT.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)"
toolchain="${TRAIND_TOOLCHAIN:?run this as ./dev gpu-check}"
bundle="$root/build/gpu-check"
archive="$bundle.tar.gz"
most_bytes=$((60 * 1024 * 1024))

# Copies a binary to a path in the bundle, where it finds the bundle's libraries.
add_binary() {
  local target="$bundle/$2"
  mkdir -p "$(dirname "$target")"
  "$toolchain/bin/x86_64-conda-linux-gnu-strip" -o "$target" "$1"
  patchelf --set-rpath "\$ORIGIN/$(realpath -m --relative-to "$(dirname "$target")" "$bundle/lib")" \
    "$target"
}

# The toolchain's libraries that some binaries need, but for those that the wheels supply.
libraries_of() {
  ldd "$@" | awk '$2 == "=>" { print $3 }' | xargs realpath --no-symlinks | sort -u |
    grep -F "$toolchain/lib/" | grep -v -E '/site-packages/|/libcudart\.'
}

"$root/dev" build gpu_job gpu_test
programs=("$root/build/bench/gpu/gpu_job" "$root/build/tests/gpu_test")
# UCC loads these at run time, for ranks on a CPU.
plugins=("$toolchain"/lib/ucc/libucc_{cl_basic,tl_ucp,tl_self,mc_cpu,ec_cpu}.so)

rm -rf "$bundle"
for program in "${programs[@]}"; do add_binary "$program" "bin/${program##*/}"; done
for plugin in "${plugins[@]}"; do add_binary "$plugin" "lib/ucc/${plugin##*/}"; done
libraries_of "${programs[@]}" "${plugins[@]}" | while read -r library; do
  add_binary "$library" "lib/${library##*/}"
done
(cd "$root" && cp --parents bench/{__init__,peft_peer}.py bench/gpu/*.py bench/gpu/shapes/*.json "$bundle")
cp "$root/bench/gpu/run" "$bundle"
sed -n 's/^torch==//p' "$root/toolchain/pip.txt" >"$bundle/torch-version"
tar --create --gzip --file "$archive" --directory "$root/build" gpu-check

bytes="$(stat --format %s "$archive")"
if ((bytes > most_bytes)); then
  echo "$archive has $bytes bytes, and may have $most_bytes" >&2
  exit 1
fi
echo "Copy $archive ($((bytes / 1024 / 1024)) MiB) to the GPU host, and run this there:" >&2
echo "tar -xzf gpu-check.tar.gz && gpu-check/run"
