"""For each framework, its `rows` (how long a batch gets) and its `data` (which files it reads)."""
