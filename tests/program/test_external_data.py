import numpy as np
import onnx
from onnx import helper

from opdiff.program.external_data import external_files


def tensor(location, external=True):
    made = onnx.numpy_helper.from_array(np.ones(2, np.float32), "w")
    onnx.external_data_helper.set_external_data(made, location, offset=0)
    made.data_location = made.EXTERNAL if external else made.DEFAULT
    return made


def graph(*nodes, **fields):
    return helper.make_graph(nodes, "g", [], [], **fields)


def node(**attributes):
    return helper.make_node("Any", [], [], alpha=0.5, axis=-1, **attributes)


def saved(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    return tmp_path / "m.onnx"


def test_every_place_of_a_tensor_is_read(tmp_path):
    names = [*"abcdefghi", "权重/" + "w" * 200]
    t = list(map(tensor, names))
    model = helper.make_model(
        graph(
            node(value=t[0], values=[t[1]], body=graph(node(bodies=[graph(initializer=[t[2]])]))),
            node(sparse=helper.make_sparse_tensor(t[3], t[4], [2])),
            initializer=[t[5], t[9], t[9]],
            sparse_initializer=[helper.make_sparse_tensor(t[6], t[7], [2])],
        ),
        functions=[helper.make_function("f", "F", [], [], [node(value=t[8])], [])],
    )
    assert external_files(saved(tmp_path, model.SerializeToString())) == names


def test_what_only_looks_like_external_data_is_not(tmp_path):
    lookalike = np.frombuffer(tensor("in the weights").SerializeToString(), np.uint8)
    tensors = [onnx.numpy_helper.from_array(lookalike), tensor("loaded", external=False)]
    model = helper.make_model(graph(initializer=tensors))
    helper.set_model_props(model, {"location": "Paris"})
    assert external_files(saved(tmp_path, model.SerializeToString())) == []


def test_a_damaged_file_raises_nothing(tmp_path):
    content = helper.make_model(graph(initializer=[tensor("a")])).SerializeToString()
    for k in range(len(content)):
        assert external_files(saved(tmp_path, content[:k])) in ([], ["a"])
        flipped = content[:k] + bytes([content[k] ^ 0x84]) + content[k + 1 :]
        assert len(external_files(saved(tmp_path, flipped))) <= 1
