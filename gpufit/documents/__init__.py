"""Read a config, a script or a command, and edit it without disturbing any other byte."""

from gpufit.documents.document import Document, parse_command, parse_document, read_document
from gpufit.documents.values import REMOVE, Computed, KeyPath, Tagged, dotted, with_changes

__all__ = [
    "REMOVE",
    "Computed",
    "Document",
    "KeyPath",
    "Tagged",
    "dotted",
    "parse_command",
    "parse_document",
    "read_document",
    "with_changes",
]
