"""The stages. Each builds jobs: a content key, a call, and a small JSON result."""
