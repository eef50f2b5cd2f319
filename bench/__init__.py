"""Speed and memory on a CPU, beside PEFT. Run with `./dev bench`."""
