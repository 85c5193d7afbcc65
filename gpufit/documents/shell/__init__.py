"""Shell scripts and commands. They are parsed and followed, and never run."""

from gpufit.documents.shell.script import parse

__all__ = ["parse"]
