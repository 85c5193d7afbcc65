"""What every dialect is built from: typed values, settings, and the levers that edit them."""
