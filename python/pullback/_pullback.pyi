from collections.abc import Callable
from typing import Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

_Array: TypeAlias = NDArray[np.float64]
_Function: TypeAlias = Callable[[_Array], ArrayLike]
_Subset: TypeAlias = Literal["first", "last"]

__version__: str

class PullbackWarning(UserWarning): ...

# Maps

@disjoint_base
class Map:
    @property
    def dim(self) -> int: ...
    @property
    def names(self) -> list[str] | None: ...
    def eval_irt(
        self, rs: ArrayLike, subset: _Subset = "first", *, threads: SupportsIndex | None = None
    ) -> tuple[_Array, _Array]: ...
    def eval_rt(
        self, xs: ArrayLike, subset: _Subset = "first", *, threads: SupportsIndex | None = None
    ) -> tuple[_Array, _Array]: ...
    def eval_potential(
        self, xs: ArrayLike, subset: _Subset = "first", *, threads: SupportsIndex | None = None
    ) -> _Array: ...
    def eval_pdf(
        self, xs: ArrayLike, subset: _Subset = "first", *, threads: SupportsIndex | None = None
    ) -> _Array: ...
    def eval_irt_pullback(
        self,
        potential: _Function,
        rs: ArrayLike,
        subset: _Subset = "first",
        *,
        threads: SupportsIndex | None = None,
    ) -> tuple[_Array, _Array]: ...
    def random(
        self,
        n: SupportsIndex,
        seed: SupportsIndex | None = None,
        *,
        threads: SupportsIndex | None = None,
    ) -> _Array: ...
    def marginal(self, k: SupportsIndex, subset: _Subset = "first") -> Map: ...

# Laws and priors

# Building maps

# Sampling
