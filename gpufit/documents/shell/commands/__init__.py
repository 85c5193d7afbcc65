"""From the words of a command to the training settings that it gives its program."""
