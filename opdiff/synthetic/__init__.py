"""Synthetic cases: small made-up operands, with sizes and values that samples do not reach."""
