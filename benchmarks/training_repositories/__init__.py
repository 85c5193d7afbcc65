"""Public training repositories, how each is started, and made-up data for it."""
