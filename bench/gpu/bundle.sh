#!/usr/bin/env bash
# usage: bundle.sh DIR [ARG...]
# Gathers the GPU check in DIR/gpu-check, from the programs that ./dev gpu-check has built. Runs it
# with the arguments, or with none packs it for another host.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)"
: "${TRAIND_TOOLCHAIN:?run this as ./dev gpu-check}"
folder="$1"
shift
bundle="$folder/gpu-check"
archive="$bundle.tar.xz"
most_bytes=$((60 * 1024 * 1024))

programs=("bin/gpu_job=$root/build/bench/gpu/gpu_job" "bin/gpu_test=$root/build/tests/gpu_test")
for name in trainctl traind traind-worker traind-rank traind-template; do
  programs+=("bin/$name=$root/build/bin/$name")
done

rm -rf "$bundle"
python "$root/toolchain/package/relocate.py" "$bundle" "${programs[@]}"
(cd "$root" && cp --parents bench/__init__.py bench/gpu/*.py bench/gpu/shapes/*.json "$bundle")
cp "$root/bench/gpu/run" "$bundle"
sed -n 's/^torch==//p' "$root/toolchain/pip.txt" >"$bundle/torch-version"
if (($#)); then exec "$bundle/run" "$@"; fi

# Python, since either host may lack the program xz.
python - "$bundle" "$archive" <<'PYTHON'
import sys, tarfile
with tarfile.open(sys.argv[2], "w:xz", preset=1) as archive:
    archive.add(sys.argv[1], "gpu-check")
PYTHON
bytes="$(stat --format %s "$archive")"
if ((bytes > most_bytes)); then
  echo "$archive has $bytes bytes, and may have $most_bytes" >&2
  exit 1
fi
cat <<TEXT
Copy $archive ($((bytes / 1024 / 1024)) MiB) to the GPU host, and run this there:
  python3 -m tarfile -e gpu-check.tar.xz && gpu-check/run --quick
Or check this machine's GPU:
  ./dev gpu-check --quick
TEXT
