"""What the adapters share, and the parts of them that import no framework."""
