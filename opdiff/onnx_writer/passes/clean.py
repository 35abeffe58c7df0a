"""Remove identities and dead nodes, and store each small constant once."""

import onnx_ir as ir
from onnx_ir.passes import common


def remove_dead_nodes(model: ir.Model) -> None:
    """onnx-ir still counts the nodes in a removed loop or branch as readers of outer values."""
    inner = {node for node in model.graph.all_nodes() if node.graph is not model.graph}
    common.RemoveUnusedNodesPass()(model)
    if inner and (removed := inner.difference(model.graph.all_nodes())):
        for node in removed:
            node.resize_inputs(0)
        remove_dead_nodes(model)


def _drop_empty_axes(squeeze: ir.Node) -> None:
    """ONNX Runtime takes an empty list of axes to mean all, and ONNX's shape inference none."""
    axes = squeeze.inputs[1] if len(squeeze.inputs) > 1 else None
    if axes is not None and axes.const_value is not None and not axes.const_value.size:
        squeeze.resize_inputs(1)
    if not squeeze.attributes.get_ints("axes"):
        squeeze.attributes.pop("axes", None)


def apply(model: ir.Model) -> ir.Model:
    common.LiftConstantsToInitializersPass(size_limit=0)(model)
    common.IdentityEliminationPass()(model)
    for node in model.graph.all_nodes():
        if node.op_type == "Squeeze":
            _drop_empty_axes(node)
    remove_dead_nodes(model)
    return common.DeduplicateInitializersPass()(model).model
