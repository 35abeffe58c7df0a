"""The report formats and their renderings."""
