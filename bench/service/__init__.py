"""Benchmarks of the coordinator and of recovery, which have no peer."""
