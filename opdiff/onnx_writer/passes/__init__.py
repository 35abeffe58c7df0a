"""Passes over a stitched model. Each module has a function ``apply``, from a model to a model.

To add one, write such a module and put its name in PASSES in jobs/repair.py, which gives the order.
One for a single target goes into TARGET_PASSES instead, and into that target's ``passes``.
A pass learns what it needs from the ``meta`` of nodes, which is not saved. One that replaces a
value should hand on the value's name and ``meta``, so that the proof can still compare it. One that
replaces a node with weights should hand on the node's ``meta``, or `--int8` cannot find them.
"""
