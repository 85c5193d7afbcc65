"""The commands as functions. They return results and raise GpufitError; they never print."""
