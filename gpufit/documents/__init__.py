"""Read a JSON, YAML or TOML config, and edit it without disturbing any other byte."""

from gpufit.documents.document import Document, parse_document, read_document
from gpufit.documents.values import REMOVE, KeyPath, Tagged, dotted, with_changes

__all__ = [
    "REMOVE",
    "Document",
    "KeyPath",
    "Tagged",
    "dotted",
    "parse_document",
    "read_document",
    "with_changes",
]
