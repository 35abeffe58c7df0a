"""From measurements to culprits and a verdict. stages.py is the place to start."""
