"""The benchmark behind `./dev bench --notebooks`. docs/benchmarks.md has the method."""
