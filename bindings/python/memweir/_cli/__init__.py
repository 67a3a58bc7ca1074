"""The `memweir` command. `import memweir` loads none of this."""
