"""The nightly sweep of a model zoo."""
