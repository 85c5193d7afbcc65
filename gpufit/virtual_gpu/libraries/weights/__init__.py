"""Let a program make, load and save a model of any size, with no weights downloaded or read."""
