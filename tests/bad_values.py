"""Ways to spoil a good value. Each is a label, and a function that makes the bad value afresh."""

import math
from functools import partial

import numpy as np
import scipy.sparse

import pullback as pb

REALS = [0.0, -1.0, math.nan, math.inf, -math.inf, 1e308, -1e308, 1e155, 5e-324, 1e-200, 0.5]
INTEGERS = [0, 1, -1, 3, 2**31 - 1, 2**31, 2**40, 2**62, 2**63, 2**64 - 1, 10**400]
TEXTS = ["", "text", "a\0b", "\ud800", "é" * 5000]
# The labels of changes that leave the numbers as they are.
HARMLESS = ("strided", "as >f8", f"as {np.dtype(np.longdouble)}")
LOOP = []
LOOP.append(LOOP)
# The last two stand for more numbers than any memory holds, and take no room themselves.
OTHERS = [
    None, True, 1j, b"bytes", object(), [], {}, [[]], [None], [[1.0], [1.0, 2.0]], [1.0, 1.0], LOOP,
    np.zeros((2, 0)), np.zeros((0, 2)), np.zeros((2**40, 0)), np.ones((1,) * 5), slice(5, 0), len,
    range(2**40), np.broadcast_to(0.5, 2**40),
]  # fmt: skip
OURS = [
    pb.Normal(0, 1), pb.Gaussian([0, 0, 0]), pb.Gaussian([1e300, 0], [1e300, 1e-300]),
    pb.Prior([pb.Cauchy(0, 1e150), pb.Gamma(1e-3, 1)]), pb.MHKernel(pb.MALAProposal()),
    pb.SamplingProblem(np.sum, 3), pb.Piece.constant([1.0]),
]  # fmt: skip


def spoiled(good):
    """Values that have nothing to do with `good`, and then ones that nearly are it."""
    for value in REALS + INTEGERS + TEXTS + OTHERS + OURS:
        yield ascii(value)[:40], lambda value=value: value
    yield from near(good)


def near(good):
    if isinstance(good, np.ndarray):
        for label, change in array_changes():
            yield label, partial(change, good)
    elif scipy.sparse.issparse(good):
        for label, change in array_changes():
            if "entry" in label or "filled" in label or "short" in label:
                yield label, lambda change=change: scipy.sparse.csr_array(change(good.toarray()))
        yield "vast", lambda: scipy.sparse.coo_array((2**40, 2**40))
    elif isinstance(good, list | tuple):
        yield "doubled", lambda: good + good
        yield "short", lambda: good[:-1]
        yield "long", lambda: good * 3000
        for at in {0, len(good) - 1}:
            for label, make in spoiled(good[at]):
                yield f"[{at}] = {label}", partial(with_entry, good, at, make)
    elif isinstance(good, dict):
        key = list(good)[-1]
        for label, make in spoiled(good[key]):
            yield f"[{key!r}] = {label}", lambda make=make: {**good, key: make()}
        for other in [*TEXTS, None, 1]:
            yield f"key {ascii(other)[:40]}", lambda other=other: {**good, other: good[key]}
    elif type(good).__name__ in ("function", "ufunc"):
        for calls in (0, 3):
            for label, make in spoiled(None):
                yield f"returns {label} after {calls}", partial(failing, good, calls, ignore(make))
            for label, change in array_changes():
                yield f"returns {label} after {calls}", partial(failing, good, calls, change)


def array_changes():
    for value in REALS:
        yield f"first entry {value}", partial(with_number, 0, value)
        yield f"second entry {value}", partial(with_number, 1, value)
        yield f"filled with {value}", lambda good, value=value: np.full(good.shape, value)
    for factor in (-1, 1e155, 1e300, 1e-170, 1e-310):
        yield f"times {factor}", lambda good, factor=factor: good * factor
    for axis in (0, -1):
        for size, label in ((0, "none"), (1, "one"), (-1, "short")):
            yield f"{label} on axis {axis}", partial(cut, axis, size)
        yield f"doubled on axis {axis}", lambda good, axis=axis: np.repeat(good, 2, axis)
        yield f"vast on axis {axis}", partial(vast, axis)
    for dtype in (str, complex, object, bool, np.float16, np.uint8, ">f8", "m8[s]", np.longdouble):
        yield f"as {np.dtype(dtype)}", lambda good, dtype=dtype: good.astype(dtype)
    yield "strided", lambda good: np.stack([good, good], axis=-1)[..., 0]
    yield "transposed", np.transpose
    yield "flat", np.ravel
    yield "reversed", np.flip
    yield "nested", lambda good: good[None]
    yield "masked", lambda good: np.ma.array(good, mask=True)


def with_entry(good, at, make):
    return type(good)([*good[:at], make(), *good[at + 1 :]])


def with_number(at, value, good):
    bad = np.array(good, dtype=float)
    bad.flat[at % bad.size] = value
    return bad


def cut(axis, size, good):
    good = np.atleast_1d(good)
    return good.take(np.arange(good.shape[axis])[:size], axis)


def vast(axis, good):
    shape = list(np.atleast_1d(good).shape)
    shape[axis] = 2**40
    return np.broadcast_to(0.5, shape)


def ignore(make):
    return lambda _: make()


def failing(function, calls, change):
    """A function that is right for so many calls, and then returns `change` of the right answer."""
    count = iter(range(calls))

    def spoiled_function(*arguments):
        answer = function(*arguments)
        if next(count, None) is not None:
            return answer
        return change(np.asarray(0.0 if answer is None else answer))

    return spoiled_function
