"""The GPU check. Build it with `./dev gpu-check`."""
