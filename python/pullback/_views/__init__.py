"""What `plot()` and `to_arviz()` do. Their libraries are optional, and imported on first use."""

import importlib
from typing import Any


def require(module: str, purpose: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        library = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != library:
            raise
        message = f"{purpose} needs {library}: install it, or pullback's extra '{extra}'"
        raise ModuleNotFoundError(message, name=library) from None
