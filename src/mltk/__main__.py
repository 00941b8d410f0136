"""`python -m mltk` is the `mltk` command."""

from mltk.cli.main import main

main(prog_name="mltk")
