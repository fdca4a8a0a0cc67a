"""Speed and memory on the real control plane with simulated nodes. docs/benchmarks.md has the method."""
