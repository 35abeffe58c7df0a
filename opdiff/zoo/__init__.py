"""A model zoo: its config, its members, and the plan of a sweep."""
