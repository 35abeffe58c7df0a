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
_EXHAUSTED = re.compile(
    r"bad_alloc|MemoryError|ResourceExhausted|[Oo]ut of memory|Cannot allocate memory"
    r"|[Ff]ail(?:ed)? to alloc|Unable to allocate|failed to map segment|ALLOC_FAILED"
    r"|can't start new thread|pthread_create failed|Too many open files|No space left on device"
)
_OPSET = re.compile(r"(?:Use opset_version =|[Oo]pset version will change to) (\d+)")
_WARNING = re.compile(r"\[WARNING\]\s*\[Paddle2ONNX\] \[OP: ([\w.]+)\] (.*)")
_LOADER = re.compile(
    r"Failed to load library .*|\S+: cannot open shared object file.*|CUDA failure .*"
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


def loader_error(output: str) -> str:
    """Why ONNX Runtime could not load a provider. It only logs that, and goes on with the CPU."""
    found = _LOADER.findall(_COLOUR.sub("", output))
    return tidy(found[-1]) if found else ""


def exhaustion(text: str) -> str | None:
    """The words with which a library says that the machine ran out of something."""
    found = _EXHAUSTED.search(text)
    return found and found[0]


def chosen_opset(output: str) -> int | None:
    """The opset that the converter settled on, which it prints before it can fail."""
    return max(map(int, _OPSET.findall(output)), default=None)


def converter_warnings(output: str) -> list[tuple[str, str]]:
    """Each op type that the converter warned of, with its words."""
    found = _WARNING.findall(_COLOUR.sub("", output))
    return list(dict.fromkeys((name, tidy(text)) for name, text in found))
