"""Models by name: finding a config.json, and the facts in it. Weights are never fetched."""
