"""Goes on a trial's PYTHONPATH. It may run in another Python (3.8 or later) that lacks gpufit,
so it uses only the standard library, and torch once the trial itself has imported that."""
