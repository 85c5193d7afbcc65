"""For each framework, every option that it takes, classed by what it does to memory."""
