"""From a run to the memory that it needs: traces, the allocator replay and the margin."""
