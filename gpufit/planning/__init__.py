"""Choosing the changes, by an evaluator of any kind or by the rules of thumb."""
