"""PyTorch and JAX functions as models, with gradients by automatic differentiation."""

import importlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


class _Adapter:
    """Takes one point or a batch, whichever the wrapped function is written for."""

    def __init__(self, function: Callable[[Any], Any], vectorized: bool) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        self.function, self.vectorized = function, bool(vectorized)

    def __call__(self, x: ArrayLike) -> Any:
        """The value at a point of shape (d,), or at each row of an (n, d) array."""
        return self._apply(x, with_gradient=False)[0]

    def gradient(self, x: ArrayLike) -> Any:
        """The gradient, in the shape of `x`."""
        return self.value_and_gradient(x)[1]

    def value_and_gradient(self, x: ArrayLike) -> tuple[Any, Any]:
        """Both, from one pass. It is a model for `gradient=True`."""
        value, gradient = self._apply(x, with_gradient=True)
        return value, gradient

    def _apply(self, x: ArrayLike, *, with_gradient: bool) -> list[Any]:
        points = np.asarray(x, dtype=np.float64)
        if points.ndim not in (1, 2) or points.size == 0:
            raise ValueError(f"x must have shape (d,) or (n, d), not {points.shape}")
        rows = np.atleast_2d(points)
        found = [np.array(part, dtype=np.float64) for part in self._rows(rows, with_gradient)]
        if found[0].shape[:1] != rows.shape[:1]:
            raise ValueError(
                f"function must return a row for each of {len(rows)} points, not shape "
                f"{found[0].shape}. If it takes one point, leave out vectorized=True"
            )
        if with_gradient and found[0].size != len(rows):
            raise ValueError(
                f"a gradient needs one number for each point, not shape {found[0].shape[1:]}"
            )
        return [part[0] for part in found] if points.ndim == 1 else found

    def _rows(self, points: Array, with_gradient: bool) -> tuple[Any, ...]:
        raise NotImplementedError


class TorchModel(_Adapter):
    """A PyTorch function or module as a model, a forward model or a quantity of interest.

    `function` takes a tensor of shape (d,), or (n, d) if `vectorized`; its rows must then not
    depend on each other. The tensor has the given `device` and `dtype`. By default those are a
    module's own, or else PyTorch's default device and float64.

    Pass the model itself, or `model.value_and_gradient` with `gradient=True`.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        *,
        vectorized: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(function, vectorized)
        self.device, self.dtype = device, dtype
        importlib.import_module("torch")

    def _rows(self, points: Array, with_gradient: bool) -> tuple[Any, ...]:
        torch = importlib.import_module("torch")
        x = torch.tensor(points, **self._placement(torch), requires_grad=with_gradient)
        with torch.set_grad_enabled(with_gradient):
            if self.vectorized:
                values = _tensor(torch, self.function(x.clone()))
            else:
                values = torch.stack([_tensor(torch, self.function(row.clone()), x) for row in x])
            found = [values]
            if with_gradient and values.requires_grad:
                found += torch.autograd.grad(values.sum(), x, allow_unused=True)
        if with_gradient and (len(found) == 1 or found[1] is None):
            if values.isfinite().any():
                raise ValueError("the function's value is cut off from x, so it has no gradient")
            found = [values, torch.zeros_like(x)]
        return tuple(part.detach().cpu().double().numpy() for part in found)

    def _placement(self, torch: Any) -> dict[str, Any]:
        device, dtype = None, torch.float64
        if isinstance(self.function, torch.nn.Module):
            for tensor in (*self.function.parameters(), *self.function.buffers()):
                if tensor.is_floating_point():
                    device, dtype = tensor.device, tensor.dtype
                    break
        return {
            "device": device if self.device is None else self.device,
            "dtype": self.dtype or dtype,
        }


def _tensor(torch: Any, value: Any, like: Any = None) -> Any:
    """A plain number, such as -inf outside the support, serves as a tensor too."""
    if torch.is_tensor(value):
        return value
    return torch.tensor(value, dtype=torch.float64) if like is None else like.new_tensor(value)


class JAXModel(_Adapter):
    """A JAX function as a model, a forward model or a quantity of interest.

    `function` takes an array of shape (d,), or (n, d) if `vectorized`; its rows must then not
    depend on each other. It is compiled with `jax.jit`, and runs on `device`, by default JAX's own
    choice.

    JAX must have `jax_enable_x64` set, unless `dtype=numpy.float32` says that single precision will
    do. Pass the model itself, or `model.value_and_gradient` with `gradient=True`.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        *,
        vectorized: bool = False,
        device: Any = None,
        dtype: Any = np.float64,
    ) -> None:
        super().__init__(function, vectorized)
        self.device, self.dtype = device, np.dtype(dtype)
        self._uses_x64 = self._check_precision()

    def _check_precision(self) -> bool:
        uses_x64 = bool(importlib.import_module("jax").config.jax_enable_x64)
        if self.dtype == np.float64 and not uses_x64:
            raise ValueError(
                "JAX would round to single precision: call jax.config.update('jax_enable_x64', "
                "True) before making any array, or pass dtype=numpy.float32"
            )
        return uses_x64

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrays inside the function would lose precision if it were loaded before the setting.
        state = {name: value for name, value in vars(self).items() if name != "_compiled"}
        return _new_jax_model, (self._uses_x64,), state

    @cached_property
    def _compiled(self) -> dict[bool, Any]:
        jax, given = importlib.import_module("jax"), self.function
        batch = given if self.vectorized else jax.vmap(lambda x: jax.numpy.asarray(given(x)))

        def paired(points: Any) -> tuple[Any, Any]:
            values, pull_back = jax.vjp(batch, points)
            return values, pull_back(jax.numpy.ones_like(values))[0]

        return {False: jax.jit(lambda points: (batch(points),)), True: jax.jit(paired)}

    def _rows(self, points: Array, with_gradient: bool) -> tuple[Any, ...]:
        self._check_precision()
        # Every new shape costs a compilation, so batches are filled up to a power of two.
        count = len(points)
        size = 1 << (count - 1).bit_length()
        padded = points[np.minimum(np.arange(size), count - 1)].astype(self.dtype)
        if self.device is not None:
            padded = importlib.import_module("jax").device_put(padded, self.device)
        found = map(np.asarray, self._compiled[with_gradient](padded))
        return tuple(part[:count] if part.shape[:1] == (size,) else part for part in found)


def _new_jax_model(uses_x64: bool) -> JAXModel:
    if uses_x64:
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    return JAXModel.__new__(JAXModel)
