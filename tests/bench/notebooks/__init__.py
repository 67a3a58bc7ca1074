"""The benchmark behind `./dev bench --notebooks`. docs/notebooks.md has the method."""
