"""Build the model of a run and train it, in a child process: for a trace or a real trial."""
