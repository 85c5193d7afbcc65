"""Real training steps: launching a trial, and choosing which to run."""
