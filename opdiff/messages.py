"""Read what other libraries print and raise. All of their wording that opdiff knows is here."""

import enum
import re


class Wording(enum.Enum):
    """A pattern for each thing that a library says. Each has an example in the tests."""

    # Any library
    ERROR_LINE = r"^(?!FatalError).*(\[ERROR\]|Error: |what\(\):|Assertion)|^F\d{4} "
    OUT_OF_RESOURCES = (
        r"bad_alloc|MemoryError|ResourceExhausted|[Oo]ut of memory|Cannot allocate memory"
        r"|[Ff]ail(?:ed)? to alloc|Unable to allocate|failed to map segment|ALLOC_FAILED"
        r"|can't start new thread|pthread_create failed|Too many open files|No space left on device"
        r"|Resource temporarily unavailable"
    )
    # Paddle
    NO_KERNEL = r"Unimplemented|^(?=.*kernel).*(not registered|NotFound)"
    UNKNOWN_OP = r"corresponding OpInfo"
    UNTRANSLATED_OP = r"Op (\w+) should have corresponding OpInfo"
    NEEDS_LOD = r"LoD"
    BEFORE_SUMMARY = r"(?s)^.*Error Message Summary:"
    BEFORE_TRACED_ERROR = r"(?s)^.*Error: "
    HINT = r"(?s)\[Hint:.*"
    # paddle2onnx
    NO_CONVERTER = r"(?i)unsupported operators|not supported yet"
    CHOSEN_OPSET = r"(?:Use opset_version =|[Oo]pset version will change to) (\d+)"
    OP_WARNING = r"\[WARNING\]\s*\[Paddle2ONNX\] \[OP: ([\w.]+)\] (.*)"
    OPTIMIZER_SKIPPED = r"Fail to (fold|optimize) onnx model"
    # ONNX Runtime
    INVALID_GRAPH = r"(?i)invalid[_ ](graph|model)|Type Error|inference ?(failed|error)"
    PROVIDER_NOT_LOADED = (
        r"Failed to load library .*|\S+: cannot open shared object file.*|CUDA failure .*"
    )
    # numpy
    HOLDS_PICKLE = r"pickle"
    # What is left out of a message for the user
    COLOUR = r"\x1b\[[0-9;]*m"
    LOG_PREFIX = (
        r"^(\d{4}-\d\d-\d\d \S+ |\[ERROR\]\s*|\[Paddle2ONNX\]\s*"
        r"|\[ONNXRuntimeError\] : \d+ : \w+ : |Failed to convert PaddlePaddle model: "
        r"|F\d{4} [^\]]*\] )+"
    )
    SOURCE_LOCATION = (
        r" ?\(at /[^)]*\)|/\S+\.(?:cc|h|cpp):\d+ "
        # The signature of a C++ function may follow.
        r"(?:[\w:<>,*& ]*::[\w<>~]+\((?:[^()]|\([^()]*\))*\)(?: const)?(?: \[with [^\]]*\])? )?"
    )
    OPENVINO_LOCATION = (
        r"(Exception from|Check '.*?' failed at) \S+:\d+:?|FrontEnd API failed with \w+:"
    )
    OPENCV_LOCATION = r"OpenCV\(\S+ \S+ error: \(-?\d+:[^)]*\)| in function '.*'|(?m:^(> ?)+)"

    def search(self, text: str) -> re.Match[str] | None:
        return re.search(self.value, text)

    def remove(self, text: str) -> str:
        return re.sub(self.value, "", text)


def tidy(message: str) -> str:
    """One line, without colours, time stamps or the paths of the library's sources."""
    text = Wording.LOG_PREFIX.remove(Wording.COLOUR.remove(message).strip())
    return " ".join(Wording.SOURCE_LOCATION.remove(text).split())[:500]


def paddle_message(error: BaseException) -> str:
    """Paddle's exceptions put their cause last, after a stack of frames."""
    text = Wording.BEFORE_SUMMARY.remove(str(error)).strip("- \n")
    return tidy(Wording.HINT.remove(text)) or type(error).__name__


def first_error(output: str) -> str:
    """The first error that a library printed. Later ones are often only its consequences."""
    lines = Wording.COLOUR.remove(output).splitlines()
    return tidy(next(filter(Wording.ERROR_LINE.search, lines), ""))


def loader_error(output: str) -> str:
    """Why ONNX Runtime could not load a provider. It only logs that, and goes on with the CPU."""
    found = re.findall(Wording.PROVIDER_NOT_LOADED.value, Wording.COLOUR.remove(output))
    return tidy(found[-1]) if found else ""


def exhaustion(text: str) -> str | None:
    """The words with which a library says that the machine ran out of something."""
    found = Wording.OUT_OF_RESOURCES.search(text)
    return found and found[0]


def chosen_opset(output: str) -> int | None:
    """The opset that the converter settled on, which it prints before it can fail."""
    return max(map(int, re.findall(Wording.CHOSEN_OPSET.value, output)), default=None)


def converter_warnings(output: str) -> list[tuple[str, str]]:
    """Each op type that the converter warned of, with its words."""
    found = re.findall(Wording.OP_WARNING.value, Wording.COLOUR.remove(output))
    return list(dict.fromkeys((name, tidy(text)) for name, text in found))
