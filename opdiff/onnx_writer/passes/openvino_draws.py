"""Keep OpenVINO from making random nodes draw alike, or the same number each time."""

import onnx_ir as ir

from opdiff.onnx_writer.folding.editing import set_inputs


def apply(model: ir.Model) -> ir.Model:
    """OpenVINO merges the arithmetic after a uniform node into it, so a Max goes between them.

    Merged nodes all draw alike, and ``1 - x`` becomes a constant. Its normal nodes draw alike
    unless they have seeds, so only the first has none.
    """
    normals = 0
    for node in list(model.graph.all_nodes()):
        if node.op_type.startswith("RandomNormal") and (normals := normals + 1) > 1:
            node.attributes.add(ir.AttrFloat32("seed", float(normals)))
        elif node.op_type.startswith("RandomUniform"):
            drawn = ir.Value(name=f"{node.name}.drawn")
            copy = ir.node(node.op_type, node.inputs, node.attributes, outputs=[drawn])
            copy.name, node.name, node.op_type = node.name, f"{node.name}.Max", "Max"
            node.prepend(copy)
            node.attributes.clear()
            set_inputs(node, drawn, drawn)
    return model
