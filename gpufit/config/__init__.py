"""A config as a value, and the settings in it. Nothing here knows a framework."""
