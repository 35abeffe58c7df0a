"""Move models between the store and onnx-ir.

Importing onnx-ir takes a quarter of a second, which `check` must not pay. So this module, stitch/
and passes/ are imported only by the jobs that need them.
"""

import logging

import onnx
import onnx_ir as ir

from opdiff.runtimes.onnx import graphs
from opdiff.runtimes.workspace import Workspace

# Paddle lowers the level of all loggers, and onnx-ir would then log each pass on each fragment.
logging.getLogger(ir.__name__).setLevel(logging.WARNING)


def load(workspace: Workspace, name: str) -> ir.Model:
    """A stored model, without the types of its inner values, which paddle2onnx can get wrong."""
    proto = onnx.load_from_string(workspace.store.get_object(name))
    for graph in graphs.all_graphs(proto.graph):
        graph.ClearField("value_info")
    model = ir.serde.deserialize_model(proto)
    model.graph.sort()
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """Only the inputs and outputs of graphs keep their types."""
    for graph in model.graphs():
        for value in (*graph.initializers.values(), *(v for node in graph for v in node.outputs)):
            if not (value.is_graph_output() or value.is_graph_input()):
                value.type = value.shape = None
    return ir.serde.serialize_model(model)
