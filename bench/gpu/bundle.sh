#!/usr/bin/env bash
# Builds the GPU check for a host that has a driver, the same torch wheel, transformers and PEFT.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)"
: "${TRAIND_TOOLCHAIN:?run this as ./dev gpu-check}"
bundle="$root/build/gpu-check"
archive="$bundle.tar.gz"
most_bytes=$((60 * 1024 * 1024))

"$root/dev" build gpu_job gpu_test
rm -rf "$bundle"
python "$root/toolchain/package/relocate.py" "$bundle" \
  "bin/gpu_job=$root/build/bench/gpu/gpu_job" "bin/gpu_test=$root/build/tests/gpu_test"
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
