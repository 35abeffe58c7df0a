"""Read what the native libraries print."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIX = re.compile(
    r"^(\d{4}-\d\d-\d\d \S+ |\[ERROR\]\s*|\[Paddle2ONNX\]\s*|\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Failed to convert PaddlePaddle model: |F\d{4} [^\]]*\] )+"
)
# A place in the library's sources, with the signature of the C++ function if that follows.
_SOURCE = re.compile(
    r" ?\(at /[^)]*\)|/\S+\.(?:cc|h|cpp):\d+ "
    r"(?:[\w:<>,*& ]*::[\w<>~]+\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? )?"
)
_ERROR = re.compile(r"\[ERROR\]|Error: |what\(\):|^F\d{4} |Assertion")


def tidy(message: str) -> str:
    """One line, without colours, time stamps or the paths of the library's sources."""
    text = _PREFIX.sub("", _COLOUR.sub("", message).strip())
    return " ".join(_SOURCE.sub("", text).split())[:500]


def paddle_message(error: BaseException) -> str:
    """Paddle's exceptions put their cause last, after a stack of frames."""
    text = str(error).rpartition("Error Message Summary:")[2].strip("- \n")
    return tidy(text.partition("[Hint:")[0]) or type(error).__name__


def first_error(output: str) -> str:
    """The first error that a library printed. Later ones are often only its consequences."""
    for line in _COLOUR.sub("", output).splitlines():
        if _ERROR.search(line) and not line.startswith("FatalError"):
            return tidy(line)
    return ""
