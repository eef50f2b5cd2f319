#!/bin/sh
# The archive's bin/traind-rank. Without LibTorch the loader would name a library, but not the cure.
self="$0"
[ ! -L "$self" ] || self="$(readlink -f "$self")"
bin="${self%/*}"
if [ ! -e "$bin/../lib/wheels/torch/lib/libtorch_cpu.so" ]; then
  echo "error: LibTorch is not installed; run $bin/traind-fetch-libtorch once" >&2
  exit 2
fi
exec "$bin/../libexec/traind-rank" "$@"
