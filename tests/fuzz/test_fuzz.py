"""A few seeds of `./run fuzz`, and that its judge sees a wrong file and survives a crash."""

import sys
from pathlib import Path

from helpers import run

HERE = Path(__file__).parent
SCRIPT = """
import os, sys
from pathlib import Path
import fuzz, judge, later_inputs, numpy, onnx, programs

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

def program_of(*names):
    program, rng = programs.Program(), numpy.random.default_rng(0)
    for name in names:
        case = next(case for key, case in programs.CASES.items() if key.startswith(name))
        programs.add_case(program, rng, case, attached=bool(program.steps))
    return program

fuzz.paddle.disable_static()
boxes = program_of("collect_fpn_proposals: all")
drawn = [later_inputs.later_input(boxes, 0, k)[1] for k in range(20)]
print("counts add up:", all(each["v2"].sum() == len(each["v0"]) for each in drawn))

# Both matrices are singular. Only for the first does rounding hide that.
least = program_of("svdvals: batch", "argmin: flattened and kept")
matrices = numpy.zeros((2, *least.arrays["v0"][0].shape[1:]), "float32")
side = min(matrices.shape[1:])
matrices[:, : side - 1, : side - 1] = numpy.eye(side - 1)
print("exact:", judge._inside(least, {"v0": matrices})[2])
matrices[0, : side - 1] = least.arrays["v0"][0][0, : side - 1]
matrices[0, side - 1 :] = matrices[0, 0]
print("rounded:", len(judge._inside(least, {"v0": matrices})[2]))
"""


def test_a_few_seeds_are_right_and_a_planted_fault_is_found(tmp_path):
    done = run(sys.executable, "-c", SCRIPT, tmp_path, cwd=HERE)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert "programs: {'right': 3}" in done.stdout
    assert "planted: wrong with no word" in done.stdout
    assert "[1, Failed(message='The process crashed or hung.'), 2]" in done.stdout
    assert "counts add up: True\nexact: []\nrounded: 1\n" in done.stdout
