"""Adapt the libraries that would read a tensor's data, call CUDA themselves, or fetch weights."""

# Once the program has imported the module on the left, the function on the right is called with
# it. The function is named by its module in this package, which is imported only then.
ADAPTERS: list[tuple[str, str]] = []
