"""Content keys, the local store and its DVC remote."""
