"""Get jobs done: from the store, in a child on this machine, or on other workers."""
