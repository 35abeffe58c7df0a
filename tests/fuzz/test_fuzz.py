"""A few seeds of `./run fuzz`, and that its judge sees a wrong file and survives a crash."""

import sys
from pathlib import Path

from helpers import run

HERE = Path(__file__).parent
SCRIPT = """
import os, sys
from pathlib import Path
import fuzz, judge, onnx

seed, folder = 11, Path(sys.argv[1])
sys.argv = ["", str(seed), "14", "23", "--keep", str(folder)]
assert not fuzz.main()

program, model = fuzz.build(seed, folder / "copy"), onnx.load(folder / str(seed) / "model.onnx")
last = next(node for node in model.graph.node if model.graph.output[0].name in node.output)
name, last.output[0] = last.output[0], "right"
model.graph.node.append(onnx.helper.make_node("Size", ["right"], [name]))
model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(name, 7, []))
onnx.save(model, folder / "copy" / "model.onnx")
print("planted:", fuzz.outcome(judge.judge(program, folder / "copy", seed), [])[0])
print(judge.in_child(lambda: lambda n: n or os.abort(), [1, 0, 2]))
"""


def test_a_few_seeds_are_right_and_a_planted_fault_is_found(tmp_path):
    done = run(sys.executable, "-c", SCRIPT, tmp_path, cwd=HERE)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert "programs: {'right': 3}" in done.stdout
    assert "planted: wrong with no word" in done.stdout
    assert "[1, Failed(message='The process crashed or hung.'), 2]" in done.stdout
