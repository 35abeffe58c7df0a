"""A culprit as a small model of its own, for a bug report."""
