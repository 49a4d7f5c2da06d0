"""The command line. Its modules import what a command needs only when that command runs."""

from roadtest.ui.cli.app import main

__all__ = ["main"]
