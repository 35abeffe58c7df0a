"""Make the random nodes of a file draw independently of each other, without a seed in the file."""

import onnx_ir as ir

RANDOM = {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def _put_later(node: ir.Node, name: str) -> None:
    """Add a node before it, which changes nothing."""
    operand = ir.Value(name=name)
    if node.inputs:
        added = ir.node("Identity", node.inputs[:1], outputs=[operand], name=name)
    else:
        shape = ir.tensor(list(node.attributes.pop("shape").as_ints()), ir.DataType.INT64)
        node.prepend(sizes := ir.node("Constant", [], {"value": shape}, name=f"{name}.shape"))
        sizes.outputs[0].name = sizes.name
        added = ir.node("ConstantOfShape", sizes.outputs, outputs=[operand], name=name)
        node.op_type += "Like"
        node.resize_inputs(1)
    node.prepend(added)
    node.replace_input_with(0, operand)


def apply(model: ir.Model) -> ir.Model:
    """ONNX Runtime makes a node's seed from the time and the node's place in its own graph.

    So no two branches or loops may have a random node in the same place. Constants have none.
    """
    taken = set[int]()
    for graph in model.graphs():
        added = 0
        for place, node in enumerate([node for node in graph if node.op_type != "Constant"]):
            if node.op_type in RANDOM:
                while place + added in taken:
                    _put_later(node, f"{node.name}.operand_{(added := added + 1)}")
                taken.add(place + added)
    return model
