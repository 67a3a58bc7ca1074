"""How `memweir explain` scales, and whether it is right about published snapshots."""
