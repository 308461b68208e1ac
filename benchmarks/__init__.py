"""Side-by-side measurements. docs/benchmarks.md has the method and the figures."""
