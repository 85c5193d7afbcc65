"""Python files: their settings are worked out from the syntax tree, and nothing is run."""
