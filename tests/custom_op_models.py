"""Follow docs/own-ops.md up to its last command, and save the model in the legacy format too."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parent.parent / "docs" / "own-ops.md").read_text()
SOURCE, COMPILE, SAVE, LOWERING, FIX = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
LEGACY = """
paddle.enable_static()
with paddle.pir_utils.OldIrGuard(), paddle.static.program_guard(paddle.static.Program()):
    x = paddle.static.data("x", [-1, 8])
    y = x.block.create_var(dtype="float32")
    x.block.append_op(type="soft_clip", inputs={"X": x}, outputs={"Y": y}, attrs={"limit": 2.0})
    paddle.static.save_inference_model("legacy/inference", [x], [y], paddle.static.Executor())
"""

if __name__ == "__main__":
    (out := Path(sys.argv[1])).mkdir(exist_ok=True)
    files = {"soft_clip.cc": SOURCE, "save.py": SAVE + LEGACY, "my_lowerings.py": LOWERING}
    for name, text in {**files, "fix.sh": FIX}.items():
        (out / name).write_text(text)
    subprocess.run(["bash", "-ec", COMPILE], cwd=out, check=True)
    subprocess.run([sys.executable, "save.py"], cwd=out, check=True)
