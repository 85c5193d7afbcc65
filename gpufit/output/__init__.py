"""What gpufit writes: copies, their records and backups, diffs and the report."""
