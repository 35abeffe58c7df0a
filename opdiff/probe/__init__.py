"""Measure ops and whole models against Paddle's recorded values. Nothing here blames an op."""
