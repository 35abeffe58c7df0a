"""Measurements, verdicts, root causes and searches: pure functions over numpy."""
