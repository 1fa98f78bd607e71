"""The number of a GPU runtime's error. CUDA and HIP agree on those that are judged."""

# PyTorch gives only the runtime's words.
_BY_WORDS = {
    "out of memory": 2,
    "busy or unavailable": 46,
    "uncorrectable ecc error": 214,
    "uncorrectable nvlink error": 220,
    "illegal memory access": 700,
    "launch timed out": 702,
    "hardware stack error": 714,
    "illegal instruction": 715,
    "misaligned address": 716,
    "unspecified launch failure": 719,
}


def code_of(error: Exception) -> int | None:
    """None for an error that is not known to be the runtime's."""
    for attribute in ("status", "error_code"):  # CuPy's, and that of PyTorch's newer releases
        if isinstance(code := getattr(error, attribute, None), int):
            return code
    text = str(error).lower()
    return next((code for words, code in _BY_WORDS.items() if words in text), None)
