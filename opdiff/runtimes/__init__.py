"""The only code that imports native libraries. It runs in children, and nothing imports it."""
