"""What the benchmarks share: clocks, inputs, compiling C, and Markdown tables."""

import ctypes
import os
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
ROOT = Path(__file__).parent.parent
QUIET: dict[str, Any] = {"threads": 1, "verbose": False}
SEEDED: dict[str, Any] = {"seed": 1, **QUIET}


class OwnClock:
    """Processor time over all threads and ended children, less that spent in models."""

    def __init__(self) -> None:
        self.in_models = 0.0

    def __call__(self) -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime - self.in_models

    def without(self, model: Callable[..., Any]) -> Callable[..., Any]:
        """The same model, whose time is left out."""

        def uncounted(*arguments: Any, **options: Any) -> Any:
            start = time.thread_time()
            values = model(*arguments, **options)
            self.in_models += time.thread_time() - start
            return values

        return uncounted


own_time = OwnClock()


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """What `work` returns, and the own time that it takes."""
    start = own_time()
    return work(), own_time() - start


def best_time(work: Callable[[], object], budget: float) -> float:
    """The shortest own time of `work`, which is repeated until `budget` seconds pass."""
    best, deadline = np.inf, time.perf_counter() + budget
    while best == np.inf or time.perf_counter() < deadline:
        best = min(best, timed(work)[1])
    return best


def normals(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape)


def autoregressive(shape: tuple[int, ...], coefficient: float, seed: int = 1) -> Array:
    """Stationary chains along axis 1."""
    from scipy.signal import lfilter

    noise = np.random.default_rng(seed).standard_normal(shape)
    noise[:, 0] /= np.sqrt(1 - coefficient**2)
    return np.ascontiguousarray(lfilter([1], [1, -coefficient], noise, axis=1))


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def compile_c(source: Path, output: Path, *flags: str) -> Path:
    subprocess.run(["cc", "-O2", source, "-o", output, *flags, "-lm"], check=True)
    return output


def c_model(library: Path, name: str, has_gradient: bool = False) -> Any:
    """A function of a shared library, declared as pullback takes it."""
    function = ctypes.CDLL(library)[name]
    function.argtypes = [ctypes.c_int] + [ctypes.POINTER(ctypes.c_double)] * (1 + has_gradient)
    function.restype = ctypes.c_double
    return function


def duration(seconds: float) -> str:
    units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]
    scale, unit = next((pair for pair in units if seconds >= 0.9995 * pair[0]), units[-1])
    return f"{seconds / scale:.3g} {unit}"


def times(ratio: float, least: float = 1.0) -> str:
    """A ratio, in bold if it is under `least`."""
    return bold(f"{ratio:.0f}x" if ratio >= 9.95 else f"{ratio:#.2g}x", ratio < least)


def bold(text: str, is_loss: bool) -> str:
    return f"**{text}**" if is_loss else text


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row("---", *["---:"] * (len(cells) - 1))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints nothing if there are no rows."""
    for at, row in enumerate(rows):
        if at == 0:
            print_header(*header)
        print_row(*row)


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.processor() or platform.machine())
    system = f"{platform.system()}, Python {platform.python_version()}, NumPy {np.__version__}"
    return f"{processor}, {os.cpu_count()} cores; {system}."


if __name__ == "__main__":
    print(machine())
