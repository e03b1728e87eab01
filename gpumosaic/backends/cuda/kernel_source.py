"""The text of the kernels, ready for a compiler."""

import re
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]


def kernel_folder() -> Path:
    """Inside the package when it came from a wheel, beside it in a checkout."""
    return _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"


def kernel_source(file: str, **defines: object) -> str:
    """Our own headers are pasted in, since CuPy's disk cache would not notice a change to an included file."""

    def read(name: str) -> str:
        return (kernel_folder() / name).read_text(encoding="utf-8")

    settings = "".join(f"#define {name} {value}\n" for name, value in defines.items())
    return settings + re.sub(r'^#include "(.+)"$', lambda match: read(match[1]), read(file), flags=re.MULTILINE)
