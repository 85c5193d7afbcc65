"""The only code that imports torch. It runs in a child process, because it patches torch."""
