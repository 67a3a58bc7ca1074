"""Lets `python -m memweir` stand for the command."""

from memweir._cli.main import main

main(prog_name="memweir")
