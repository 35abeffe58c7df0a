"""Run and record models in Paddle."""
