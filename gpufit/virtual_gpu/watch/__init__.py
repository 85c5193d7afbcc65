"""Follow the program through its training and evaluation, and stop it when it has shown enough."""
