"""Typed requests for work, their results and their keys. No native library is imported here."""
