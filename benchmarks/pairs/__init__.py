"""The configs of oracle.py, and the models and data that their launchers are given."""
