"""The converter: choose a fragment for each op by its probe, stitch them, and prove the file."""
