"""Runs the command line, for `python -m agent`."""

from agent.cli.main import main

main()
