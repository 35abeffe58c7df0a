"""The model as data: read, index and cut it without importing Paddle."""
