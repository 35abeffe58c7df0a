"""Reading the libraries' output."""

from opdiff.jobs.messages import first_error, tidy


def test_the_first_error_is_kept_and_tidied():
    output = "noise\n[ERROR][Paddle2ONNX] the cause\n[ERROR][Paddle2ONNX] a consequence"
    assert first_error(output) == "the cause"
    assert (
        tidy("[ONNXRuntimeError] : 1 : FAIL : /src/a.cc:5 void onnxruntime::G::f(const T&) Bad.")
        == "Bad."
    )
