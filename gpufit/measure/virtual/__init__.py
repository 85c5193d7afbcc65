"""Run the user's command on the virtual GPU, and judge configs by what it allocates there."""
