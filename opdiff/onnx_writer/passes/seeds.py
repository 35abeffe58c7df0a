"""Make the random nodes of a file draw independently of each other."""

import numpy as np
import onnx_ir as ir

RANDOM = {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def apply(model: ir.Model) -> ir.Model:
    """In Paddle a seed of 0 means none. paddle2onnx passes it on, so all such nodes draw alike.

    Without a seed, ONNX Runtime makes one from the time and the node's place in its own graph. So
    a node gets a seed after all if another branch or loop has a random node in the same place.
    """
    rng, places = np.random.default_rng(0), set[int]()
    for graph in model.graphs():
        for place, node in enumerate(graph):
            if node.op_type not in RANDOM or node.attributes.get_float("seed"):
                continue
            node.attributes.pop("seed", None)
            if place in places:
                node.attributes.add(ir.AttrFloat32("seed", float(rng.integers(1, 2**24))))
            places.add(place)
    return model
