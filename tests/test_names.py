"""Rules of naming that no linter checks."""

import ast
from collections import Counter

from helpers import ROOT


def test_no_two_classes_share_a_name():
    files = [file for name in ("opdiff", "flows", "tasks") for file in (ROOT / name).rglob("*.py")]
    nodes = (node for file in files for node in ast.parse(file.read_text()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, uses in names.items() if uses > 1] == []
