"""The values that every other package speaks in. Nothing here knows a file or a framework."""
