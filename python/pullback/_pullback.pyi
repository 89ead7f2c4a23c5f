from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from os import PathLike
from pathlib import Path
from typing import (
    Any,
    Literal,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    final,
    overload,
    type_check_only,
)

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

from ._workers.settings import Workers

_Array: TypeAlias = NDArray[np.float64]
_Function: TypeAlias = Callable[[_Array], ArrayLike]
_Path: TypeAlias = str | PathLike[str]
_OnError: TypeAlias = Literal["raise", "reject"]
_Subset: TypeAlias = Literal["first", "last"]
_Workers: TypeAlias = SupportsIndex | Workers | None
_Executor: TypeAlias = Executor | _DaskClient | None

class _DaskClient(Protocol):
    def get_executor(self, **kwargs: Any) -> Any: ...

__version__: str
instruction_set: str

class PullbackWarning(UserWarning): ...

# The keywords that runs share

class _Options(TypedDict, total=False):
    seed: SupportsIndex | None
    threads: SupportsIndex | None
    workers: _Workers
    executor: _Executor
    verbose: bool

class _QuantityOptions(_Options, total=False):
    store: _Path | None

class _RunOptions(_QuantityOptions, total=False):
    on_error: _OnError

# What results share. These bases exist only for type checkers.

@type_check_only
class _Outcome:
    @property
    def evaluations(self) -> int: ...
    @property
    def seed(self) -> int: ...
    @property
    def warnings(self) -> list[str]: ...

@type_check_only
class _Estimates:
    @property
    def names(self) -> list[str]: ...
    @property
    def ess(self) -> _Array: ...
    def mean(self) -> _Array: ...
    def variance(self) -> _Array: ...
    def sd(self) -> _Array: ...
    def covariance(self) -> _Array: ...
    def central_moment(self, order: SupportsIndex) -> _Array: ...
    def quantile(self, q: ArrayLike) -> _Array: ...
    def expectation(self, function: _Function, *, vectorized: bool = False) -> Any: ...

# What a worker runs

@final
class _Callee:
    def __new__(
        cls, name: str, function: _Model, gradient: Any, vectorized: bool, is_model: bool
    ) -> Self: ...
    def __call__(self, points: _Array, extra: int) -> _Array | Exception: ...

def _end_with_parent(parent: int) -> None: ...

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
    def eval_irt_jac(
        self, rs: ArrayLike, subset: _Subset = "first", *, threads: SupportsIndex | None = None
    ) -> _Array: ...
    def eval_rt_jac(
        self, xs: ArrayLike, subset: _Subset = "first", *, threads: SupportsIndex | None = None
    ) -> _Array: ...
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
        workers: _Workers = None,
        executor: _Executor = None,
    ) -> tuple[_Array, _Array]: ...
    def eval_cirt(
        self,
        ys: ArrayLike,
        rs: ArrayLike,
        subset: _Subset = "first",
        *,
        threads: SupportsIndex | None = None,
    ) -> tuple[_Array, _Array]: ...
    def eval_potential_cond(
        self,
        ys: ArrayLike,
        xs: ArrayLike,
        subset: _Subset = "first",
        *,
        threads: SupportsIndex | None = None,
    ) -> _Array: ...
    def eval_cirt_pullback(
        self,
        potential: _Function,
        ys: ArrayLike,
        rs: ArrayLike,
        subset: _Subset = "first",
        *,
        threads: SupportsIndex | None = None,
    ) -> tuple[_Array, _Array]: ...
    def condition(self, y: ArrayLike, subset: _Subset = "first") -> Map: ...
    def random(
        self,
        n: SupportsIndex,
        seed: SupportsIndex | None = None,
        *,
        threads: SupportsIndex | None = None,
    ) -> _Array: ...
    def sobol(
        self,
        n: SupportsIndex,
        seed: SupportsIndex | None = None,
        *,
        threads: SupportsIndex | None = None,
    ) -> _Array: ...
    def marginal(self, k: SupportsIndex, subset: _Subset = "first") -> Map: ...
    def save(self, path: _Path) -> None: ...
    @classmethod
    def load(cls, path: _Path) -> Self: ...

@final
class CustomMap(Map):
    def __new__(
        cls,
        dim: SupportsIndex,
        forward: _Function,
        log_det: _Function,
        inverse: _Function | None = None,
        *,
        triangular: bool = False,
        names: Sequence[str] | None = None,
        check: bool = True,
    ) -> Self: ...

# Laws and priors

@disjoint_base
class Law(Map):
    @property
    def support(self) -> tuple[float, float]: ...

@final
class Normal(Law):
    def __new__(cls, mean: float, sd: float) -> Self: ...

@final
class HalfNormal(Law):
    def __new__(cls, scale: float) -> Self: ...

@final
class Uniform(Law):
    def __new__(cls, lower: float, upper: float) -> Self: ...

@final
class LogUniform(Law):
    def __new__(cls, lower: float, upper: float) -> Self: ...

@final
class LogNormal(Law):
    def __new__(cls, mu: float, sigma: float) -> Self: ...

@final
class Gamma(Law):
    def __new__(cls, shape: float, rate: float) -> Self: ...

@final
class InverseGamma(Law):
    def __new__(cls, shape: float, scale: float) -> Self: ...

@final
class Beta(Law):
    def __new__(cls, alpha: float, beta: float) -> Self: ...

@final
class Exponential(Law):
    def __new__(cls, rate: float) -> Self: ...

@final
class StudentT(Law):
    def __new__(cls, df: float, loc: float, scale: float) -> Self: ...

@final
class Cauchy(Law):
    def __new__(cls, loc: float, scale: float) -> Self: ...

@final
class HalfCauchy(Law):
    def __new__(cls, scale: float) -> Self: ...

@final
class Laplace(Law):
    def __new__(cls, loc: float, scale: float) -> Self: ...

@final
class TruncatedNormal(Law):
    def __new__(
        cls, mean: float, sd: float, lower: float | None = None, upper: float | None = None
    ) -> Self: ...

class _ScipyLaw(Protocol):
    def support(self) -> tuple[Any, Any]: ...

_AnyLaw: TypeAlias = Law | _ScipyLaw

@final
class Prior(Map):
    def __new__(cls, laws: Mapping[str, _AnyLaw] | Sequence[_AnyLaw]) -> Self: ...
    @property
    def laws(self) -> dict[str, _AnyLaw] | list[_AnyLaw]: ...

class _Sparse(Protocol):
    def tocoo(self) -> Any: ...

class _Operator(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def T(self) -> Any: ...
    def __matmul__(self, vector: Any, /) -> Any: ...

@final
class Gaussian(Map):
    def __new__(
        cls,
        mean: ArrayLike,
        covariance: ArrayLike | _Sparse | None = None,
        *,
        precision: ArrayLike | _Sparse | None = None,
        factor: _Operator | None = None,
        inverse_factor: _Operator | None = None,
        log_det: float | None = None,
    ) -> Self: ...
    @property
    def mean(self) -> _Array: ...
    @property
    def covariance(self) -> _Array: ...

# Fields

@final
class KarhunenLoeve(Map):
    def __new__(
        cls,
        kernel: Callable[[_Array, _Array], ArrayLike],
        points: ArrayLike,
        *,
        energy: float | None = None,
        weights: ArrayLike | None = None,
    ) -> Self: ...
    @property
    def eigenvalues(self) -> _Array: ...
    @property
    def modes(self) -> _Array: ...
    def field(self, coefficients: ArrayLike) -> _Array: ...
    def coefficient_gradient(self, gradient: ArrayLike) -> _Array: ...

@final
class LowRankLaplace(Map):
    def __new__(
        cls,
        log_likelihood: _Model,
        prior: Map,
        gradient: _Function | bool | None = None,
        *,
        x0: ArrayLike | None = None,
        threshold: float | None = None,
        max_rank: SupportsIndex | None = None,
        vectorized: bool = False,
        workers: _Workers = None,
        executor: _Executor = None,
    ) -> Self: ...
    @property
    def mode(self) -> _Array: ...
    @property
    def eigenvalues(self) -> _Array: ...
    @property
    def eigenvectors(self) -> _Array: ...
    @property
    def evaluations(self) -> int: ...

# Building maps

@disjoint_base
class Basis:
    @property
    def order(self) -> int: ...
    @property
    def size(self) -> int: ...

class LagrangeP(Basis):
    def __new__(cls, order: SupportsIndex, num_elems: SupportsIndex) -> Self: ...
    @property
    def num_elems(self) -> int: ...

@final
class Lagrange1(LagrangeP):
    def __new__(cls, num_elems: SupportsIndex) -> Self: ...

@final
class Legendre(Basis):
    def __new__(cls, order: SupportsIndex) -> Self: ...

@final
class Chebyshev1st(Basis):
    def __new__(cls, order: SupportsIndex) -> Self: ...

@final
class Chebyshev2nd(Basis):
    def __new__(cls, order: SupportsIndex) -> Self: ...

@final
class Fourier(Basis):
    def __new__(cls, order: SupportsIndex) -> Self: ...

@final
class FTT(_Outcome):
    def __new__(
        cls,
        function: _Function,
        bounds: ArrayLike,
        *,
        basis: Basis | Sequence[Basis] | None = None,
        tolerance: float | None = None,
        rank: SupportsIndex | None = None,
        max_rank: SupportsIndex | None = None,
        extended: bool | None = None,
        max_sweeps: SupportsIndex | None = None,
        max_evaluations: SupportsIndex | None = None,
        error_samples: SupportsIndex | None = None,
        vectorized: bool = False,
        **options: Unpack[_Options],
    ) -> Self: ...
    def eval(self, xs: ArrayLike, *, threads: SupportsIndex | None = None) -> _Array: ...
    def __call__(self, xs: ArrayLike) -> _Array: ...
    def integrate(self) -> float: ...
    def round(
        self, tolerance: float | None = None, max_rank: SupportsIndex | None = None
    ) -> FTT: ...
    @property
    def dim(self) -> int: ...
    @property
    def bounds(self) -> _Array: ...
    @property
    def ranks(self) -> list[int]: ...
    @property
    def basis_dims(self) -> list[int]: ...
    @property
    def error(self) -> float: ...
    def save(self, path: _Path) -> None: ...
    @staticmethod
    def load(path: _Path) -> FTT: ...

@final
class LayerReport:
    @property
    def kind(self) -> str: ...
    @property
    def beta(self) -> float: ...
    @property
    def ranks(self) -> list[int]: ...
    @property
    def evaluations(self) -> int: ...
    @property
    def hellinger(self) -> float: ...

@final
class BuildReport(_Outcome):
    @property
    def layers(self) -> list[LayerReport]: ...
    @property
    def stop(self) -> str: ...
    @property
    def finished(self) -> bool: ...
    @property
    def hellinger(self) -> float: ...
    @property
    def log_evidence(self) -> float: ...
    @property
    def modes(self) -> int: ...
    @property
    def informed_dim(self) -> int | None: ...

@final
class JointMap(Map, _Outcome):
    def __new__(
        cls,
        forward: _Function,
        prior: Map,
        sd: ArrayLike | None = None,
        *,
        covariance: ArrayLike | None = None,
        jacobian: _Function | None = None,
        gradient: Callable[[_Array, _Array], ArrayLike] | None = None,
        vectorized: bool = False,
        tolerance: float | None = None,
        max_evaluations: SupportsIndex | None = None,
        **options: Unpack[_RunOptions],
    ) -> Self: ...
    def posterior(
        self,
        forward: _Function,
        y: ArrayLike,
        n: SupportsIndex,
        dt: float = 2.0,
        *,
        vectorized: bool = False,
        chains: SupportsIndex = 1,
        **options: Unpack[_RunOptions],
    ) -> MCMCResult: ...
    @property
    def data_dim(self) -> int: ...
    @property
    def varied_dim(self) -> int: ...
    @property
    def informed_dim(self) -> int: ...
    @property
    def components(self) -> int: ...
    @property
    def hellinger(self) -> float: ...
    @property
    def stop(self) -> str: ...

@final
class DIRT(Map):
    def __new__(
        cls,
        potential: _Model,
        prior: Map,
        *,
        basis: Basis | Sequence[Basis] | None = None,
        rank: SupportsIndex | None = None,
        max_rank: SupportsIndex | None = None,
        betas: ArrayLike | None = None,
        ratio: Literal["exact", "approximate"] | None = None,
        tolerance: float | None = None,
        defensive: float | None = None,
        max_sweeps: SupportsIndex | None = None,
        max_layers: SupportsIndex | None = None,
        max_evaluations: SupportsIndex | None = None,
        mode_search: bool | None = None,
        regression: bool | None = None,
        rotate: bool | None = None,
        subspace: bool | SupportsIndex | ArrayLike | None = None,
        gradient: _Function | bool | None = None,
        extended: bool | None = None,
        rounding: float | None = None,
        **options: Unpack[_RunOptions],
    ) -> Self: ...
    @property
    def report(self) -> BuildReport: ...
    @property
    def num_layers(self) -> int: ...
    @property
    def evaluations(self) -> int: ...
    @property
    def log_evidence(self) -> float: ...
    def plot(self, coordinates: _Coordinates | None = None) -> Any: ...
    def _first_layers(self, count: int) -> Map | None: ...

@final
class MixtureMap(Map):
    @property
    def components(self) -> int: ...
    @property
    def informed_dim(self) -> int: ...
    def to_dirt(
        self,
        *,
        basis: Basis | Sequence[Basis] | None = None,
        rank: SupportsIndex | None = None,
        tolerance: float | None = None,
        rotate: bool | None = None,
        seed: SupportsIndex | None = None,
        threads: SupportsIndex | None = None,
    ) -> DIRT: ...

@final
class GaussianLikelihood:
    def __new__(
        cls,
        forward: _Function,
        data: ArrayLike,
        sd: ArrayLike | None = None,
        *,
        covariance: ArrayLike | None = None,
        vectorized: bool = False,
    ) -> Self: ...
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...
    def __call__(self, x: ArrayLike) -> Any: ...
    def apply_gauss_newton(self, x: ArrayLike, direction: ArrayLike) -> _Array: ...

# Pieces and graphs

_Family: TypeAlias = Literal[
    "normal", "log_normal", "gamma", "inverse_gamma", "beta", "student_t", "poisson", "binomial"
]
_Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

@disjoint_base
class Piece:
    def __new__(
        cls,
        function: Callable[..., Any],
        inputs: _Sizes,
        outputs: _Sizes,
        *,
        gradient: Callable[..., Any] | None = None,
        jacobian: Callable[..., ArrayLike] | None = None,
        apply_jacobian: Callable[..., Any] | None = None,
        apply_hessian: Callable[..., Any] | None = None,
        cache: bool = False,
    ) -> Self: ...
    @staticmethod
    def constant(value: ArrayLike) -> Piece: ...
    @staticmethod
    def affine(matrix: ArrayLike, offset: ArrayLike | None = None) -> Piece: ...
    @staticmethod
    def elementwise(
        function: Literal["exp", "log", "sqrt", "square", "tanh", "logistic"], size: SupportsIndex
    ) -> Piece: ...
    @staticmethod
    def split(sizes: Sequence[SupportsIndex]) -> Piece: ...
    @staticmethod
    def join(sizes: Sequence[SupportsIndex]) -> Piece: ...
    @staticmethod
    def sum(size: SupportsIndex, terms: SupportsIndex) -> Piece: ...
    @staticmethod
    def product(size: SupportsIndex) -> Piece: ...
    @staticmethod
    def take(indices: _Indices, size: SupportsIndex) -> Piece: ...
    @staticmethod
    def scaled_density(law: Map) -> Piece: ...
    @staticmethod
    def family_density(family: _Family, size: SupportsIndex, parameter_sizes: _Sizes) -> Piece: ...
    @staticmethod
    def density(law: Map) -> Piece: ...
    @staticmethod
    def normal_density(size: SupportsIndex) -> Piece: ...
    @property
    def dim(self) -> int: ...
    @property
    def input_sizes(self) -> list[int]: ...
    @property
    def output_sizes(self) -> list[int]: ...
    @property
    def calls(self) -> dict[str, int]: ...
    @property
    def seconds(self) -> dict[str, float]: ...
    def __call__(self, x: ArrayLike) -> Any: ...
    def gradient(self, x: ArrayLike, sensitivity: ArrayLike | None = None) -> _Array: ...
    def jacobian(self, x: ArrayLike) -> _Array: ...
    def apply_jacobian(self, x: ArrayLike, direction: ArrayLike) -> _Array: ...
    def apply_hessian(
        self,
        x: ArrayLike,
        direction: ArrayLike,
        sensitivity: ArrayLike | None = None,
        *,
        gauss_newton: bool = False,
    ) -> _Array: ...
    def check_derivatives(self, x: ArrayLike) -> dict[str, float]: ...

@final
class Graph(Piece):
    def __new__(
        cls,
        inputs: dict[str, int],
        nodes: dict[str, Piece | tuple[Piece, *tuple[str, ...]]],
        outputs: str | Sequence[str],
    ) -> Self: ...
    @property
    def blocks(self) -> dict[str, range]: ...
    def to_dot(self) -> str: ...

# UM-Bridge, and the command

@final
class UMBridgeModel(Piece):
    def __new__(
        cls,
        url: str | Sequence[str],
        name: str,
        *,
        config: dict[str, Any] | None = None,
        concurrency: SupportsIndex | None = None,
        timeout: float | None = None,
        retries: SupportsIndex | None = None,
        reconnect: float | None = None,
        allow_nan: bool | None = None,
    ) -> Self: ...
    @property
    def supports(self) -> dict[str, bool]: ...
    @property
    def load(self) -> dict[str, float]: ...
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class UMBridgeServer:
    def __new__(
        cls,
        models: dict[str, Any],
        port: SupportsIndex | None = None,
        *,
        host: str | None = None,
        concurrency: SupportsIndex | None = None,
        max_request_bytes: SupportsIndex | None = None,
    ) -> Self: ...
    @property
    def url(self) -> str: ...
    @property
    def names(self) -> list[str]: ...
    def wait(self) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

def _command(arguments: Sequence[str]) -> int: ...

# MCMC by hand

# A function of a point or a batch, which may return its gradient too, or a C function.
_Model: TypeAlias = Callable[..., Any]
_Indices: TypeAlias = Sequence[SupportsIndex] | NDArray[np.integer[Any]]
_Covariance: TypeAlias = ArrayLike | Gaussian

@disjoint_base
class Problem:
    @property
    def dim(self) -> int: ...
    @property
    def map(self) -> Map | None: ...
    def pullback(self, map: Map) -> PulledBackProblem: ...
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class SamplingProblem(Problem):
    def __new__(
        cls,
        log_density: _Model,
        dim: SupportsIndex,
        gradient: _Function | bool | None = None,
        qoi: _Function | None = None,
        *,
        vectorized: bool = False,
    ) -> Self: ...

@final
class InferenceProblem(Problem):
    def __new__(
        cls,
        log_likelihood: _Model,
        prior: Map,
        gradient: _Function | bool | None = None,
        qoi: _Function | None = None,
        *,
        vectorized: bool = False,
    ) -> Self: ...

@final
class PulledBackProblem(Problem):
    def __new__(cls, problem: Problem, map: Map) -> Self: ...

@disjoint_base
class Proposal:
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class MHProposal(Proposal):
    def __new__(
        cls, variance: float | None = None, *, covariance: _Covariance | None = None
    ) -> Self: ...

@final
class AMProposal(Proposal):
    def __new__(
        cls,
        initial_variance: float | None = None,
        *,
        covariance: _Covariance | None = None,
        scale: float | None = None,
        adapt_steps: SupportsIndex | None = None,
        pooled: bool = False,
    ) -> Self: ...

@final
class MALAProposal(Proposal):
    def __new__(
        cls, step_size: float | None = None, *, covariance: _Covariance | None = None
    ) -> Self: ...

@final
class CrankNicolsonProposal(Proposal):
    def __new__(
        cls, beta: float | None = None, *, dt: float | None = None, gaussian: Gaussian | None = None
    ) -> Self: ...

@final
class InfMALAProposal(Proposal):
    def __new__(cls, step_size: float | None = None) -> Self: ...

@final
class IndependenceProposal(Proposal):
    def __new__(cls, law: Map) -> Self: ...

@final
class HeavyTailedProposal(Proposal):
    def __new__(cls, map: Map, share: float | None = None) -> Self: ...

@final
class MixtureProposal(Proposal):
    def __new__(cls, proposals: Sequence[Proposal], weights: ArrayLike | None = None) -> Self: ...

@final
class InverseGammaProposal(Proposal):
    def __new__(
        cls, shape: float, scale: float, residuals: _Function, groups: _Indices | None = None
    ) -> Self: ...

@final
class CustomProposal(Proposal):
    def __new__(
        cls,
        propose: Callable[[_Array, np.random.Generator], ArrayLike],
        log_density: Callable[[_Array, _Array], float] | None = None,
    ) -> Self: ...

@disjoint_base
class TransitionKernel:
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class MHKernel(TransitionKernel):
    def __new__(cls, proposal: Proposal) -> Self: ...

@final
class DRKernel(TransitionKernel):
    def __new__(
        cls,
        proposals: Proposal | Sequence[Proposal],
        *,
        stages: SupportsIndex | None = None,
        shrink: float | None = None,
    ) -> Self: ...

@final
class Surrogate:
    def __new__(cls, xs: ArrayLike, values: ArrayLike) -> Self: ...
    @property
    def error(self) -> float: ...
    def __call__(self, x: ArrayLike) -> Any: ...

_Coarse: TypeAlias = Problem | Surrogate | _Model

@final
class DAKernel(TransitionKernel):
    def __new__(
        cls,
        kernel: TransitionKernel,
        coarse: _Coarse | Sequence[_Coarse] | None = None,
        *,
        subchain: SupportsIndex | Sequence[SupportsIndex] | None = None,
        error_model: bool | None = None,
        direct_every: SupportsIndex | None = None,
    ) -> Self: ...

@final
class GMHKernel(TransitionKernel):
    def __new__(
        cls,
        proposal: Proposal,
        num_proposals: SupportsIndex,
        num_accepted: SupportsIndex | None = None,
    ) -> Self: ...

@final
class DILIKernel(TransitionKernel):
    def __new__(
        cls,
        step_size: float | None = None,
        *,
        subspace: tuple[ArrayLike, ArrayLike] | None = None,
        threshold: float | None = None,
        max_rank: SupportsIndex | None = None,
        momentum: bool = True,
    ) -> Self: ...

@final
class SMMALAKernel(TransitionKernel):
    def __new__(
        cls,
        step_size: float | None = None,
        *,
        threshold: float | None = None,
        max_rank: SupportsIndex | None = None,
    ) -> Self: ...

@final
class GibbsKernel(TransitionKernel):
    def __new__(cls, blocks: Sequence[tuple[_Indices, TransitionKernel]]) -> Self: ...

@final
class HMCKernel(TransitionKernel):
    def __new__(
        cls,
        num_steps: SupportsIndex,
        step_size: float | None = None,
        *,
        target_acceptance: float | None = None,
    ) -> Self: ...

@final
class NUTSKernel(TransitionKernel):
    def __new__(
        cls,
        step_size: float | None = None,
        *,
        max_depth: SupportsIndex | None = None,
        target_acceptance: float | None = None,
    ) -> Self: ...

@final
class ParallelTempering(TransitionKernel):
    def __new__(
        cls,
        kernel: TransitionKernel,
        temperatures: SupportsIndex | None = None,
        *,
        betas: ArrayLike | None = None,
    ) -> Self: ...

@final
class CustomKernel(TransitionKernel):
    def __new__(cls, step: Callable[..., ArrayLike], *, pass_point: bool = False) -> Self: ...

@final
class Snapshot:
    @property
    def step(self) -> int: ...
    @property
    def num_samples(self) -> int: ...
    @property
    def evaluations(self) -> int: ...
    @property
    def xs(self) -> _Array: ...
    @property
    def potentials(self) -> _Array: ...

@final
class KernelInfo:
    @property
    def name(self) -> str: ...
    @property
    def acceptance_rate(self) -> float: ...
    @property
    def step_sizes(self) -> _Array: ...
    @property
    def divergences(self) -> int: ...

@final
class Ladder:
    @property
    def betas(self) -> _Array: ...
    @property
    def swap_rates(self) -> _Array: ...
    @property
    def round_trips(self) -> int: ...

class _ChainOptions(_RunOptions, total=False):
    burn_in: SupportsIndex | None
    thin: SupportsIndex
    keep: Literal["points", "qoi"]
    ess: SupportsIndex | None
    max_evaluations: SupportsIndex | None
    max_seconds: float | None
    callback: Callable[[Snapshot], object] | None
    callback_every: SupportsIndex | None

@disjoint_base
class MultiChainMCMC:
    def __new__(
        cls,
        problem: Problem,
        kernel: TransitionKernel,
        num_samples: SupportsIndex,
        *,
        chains: SupportsIndex = 4,
        **options: Unpack[_ChainOptions],
    ) -> Self: ...
    def run(self, x0: ArrayLike | None = None) -> MCMCResult: ...
    def extend(
        self,
        num_samples: SupportsIndex,
        *,
        ess: SupportsIndex | None = None,
        max_evaluations: SupportsIndex | None = None,
        max_seconds: float | None = None,
    ) -> MCMCResult: ...
    def stream(self, x0: ArrayLike | None = None) -> StoredRun: ...
    def extend_stream(
        self,
        num_samples: SupportsIndex,
        *,
        ess: SupportsIndex | None = None,
        max_evaluations: SupportsIndex | None = None,
        max_seconds: float | None = None,
    ) -> StoredRun: ...

@final
class SingleChainMCMC(MultiChainMCMC):
    def __new__(
        cls,
        problem: Problem,
        kernel: TransitionKernel,
        num_samples: SupportsIndex,
        **options: Unpack[_ChainOptions],
    ) -> Self: ...

# Stores

@final
class Store:
    def __new__(
        cls,
        path: _Path,
        *,
        checkpoint_seconds: float | None = None,
        max_seconds: float | None = None,
        tolerance: float | None = None,
    ) -> Self: ...
    @property
    def path(self) -> Path: ...
    def __fspath__(self) -> str: ...
    def __getnewargs_ex__(self) -> tuple[tuple[Path], dict[str, float | None]]: ...

@final
class StoredRun(_Outcome):
    @property
    def path(self) -> Path: ...
    @property
    def status(self) -> Literal["running", "stopped", "finished"]: ...
    @property
    def method(self) -> str: ...
    @property
    def settings(self) -> dict[str, str]: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def shape(self) -> tuple[int, int, int]: ...
    @property
    def converged(self) -> bool: ...
    @property
    def map(self) -> Map | None: ...
    def summary(self) -> Summary: ...
    def column(self, coordinate: _Coordinate) -> _Array: ...
    def result(self) -> Any: ...
    def __getattribute__(self, name: str, /) -> Any: ...

def load(path: _Path) -> StoredRun: ...

# Estimates and diagnostics

_MeanMethod: TypeAlias = Literal["mean", "batch", "multibatch", "wolff"]
_Coordinate: TypeAlias = str | SupportsIndex
_Coordinates: TypeAlias = _Coordinate | slice | Iterable[_Coordinate]

@final
class Summary:
    @property
    def names(self) -> list[str]: ...
    @property
    def notes(self) -> list[str]: ...
    def to_dict(self) -> dict[str, _Array]: ...

@disjoint_base
class SampleEstimator(_Estimates):
    def __new__(
        cls,
        draws: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        log_weights: ArrayLike | None = None,
        names: Sequence[str] | None = None,
    ) -> Self: ...
    @property
    def draws(self) -> _Array: ...
    @property
    def xs(self) -> _Array: ...
    @property
    def weights(self) -> _Array | None: ...
    def standardized_moment(self, order: SupportsIndex) -> _Array: ...
    def skewness(self) -> _Array: ...
    def kurtosis(self) -> _Array: ...
    def transformed(self, function: _Function, *, vectorized: bool = False) -> SampleEstimator: ...
    def block(self, coordinates: _Coordinates) -> SampleEstimator: ...
    def running_mean(self, stride: SupportsIndex = 1) -> _Array: ...
    def running_variance(self, stride: SupportsIndex = 1) -> _Array: ...
    def running_covariance(self, stride: SupportsIndex = 1) -> _Array: ...
    def standard_error(self, method: _MeanMethod | None = None) -> _Array: ...
    def summary(self, *, threads: SupportsIndex | None = None) -> Summary: ...
    def plot(
        self,
        kind: Literal["corner", "marginal", "trace", "rank", "autocorrelation"] = "corner",
        coordinates: _Coordinates | None = None,
    ) -> Any: ...
    def to_arviz(self) -> Any: ...

def _histograms(draws: SampleEstimator, bins: int) -> tuple[_Array, _Array]: ...
def _joint(
    draws: SampleEstimator, effective: float, masses: Sequence[float]
) -> tuple[_Array, list[float]]: ...
def _rank_histograms(draws: SampleEstimator, bins: int) -> _Array: ...
def _autocorrelations(draws: SampleEstimator, lags: int) -> _Array: ...
def _resample(draws: SampleEstimator, count: int) -> NDArray[np.uintp] | None: ...
def _variables(names: Sequence[str]) -> list[tuple[str, str, int, int, bool]]: ...
def ess(
    draws: ArrayLike | SampleEstimator,
    method: Literal["bulk", "tail"] | _MeanMethod | None = None,
    *,
    threads: SupportsIndex | None = None,
) -> Any: ...
def rhat(
    draws: ArrayLike | SampleEstimator,
    method: Literal["rank", "bulk", "folded", "split"] = "rank",
    *,
    threads: SupportsIndex | None = None,
) -> Any: ...
def mpsrf(draws: ArrayLike | SampleEstimator) -> float: ...
def pareto_k(log_weights: ArrayLike) -> float: ...

_StoppedBy: TypeAlias = Literal[
    "num_samples", "ess", "max_evaluations", "max_seconds", "callback", "error", "unfinished"
]

@final
class MCMCResult(SampleEstimator, _Outcome):
    @property
    def potentials(self) -> _Array: ...
    @property
    def qois(self) -> _Array | None: ...
    @property
    def qoi(self) -> SampleEstimator | None: ...
    @property
    def kernels(self) -> list[KernelInfo]: ...
    @property
    def ladder(self) -> Ladder | None: ...
    @property
    def stopped_by(self) -> _StoppedBy: ...
    @property
    def acceptance_rate(self) -> float: ...
    @property
    def iacts(self) -> _Array: ...
    @property
    def rhat(self) -> _Array: ...
    @property
    def converged(self) -> bool: ...
    @property
    def coarse_evaluations(self) -> list[int]: ...
    @property
    def log_evidence(self) -> float | None: ...
    @property
    def log_evidence_error(self) -> float | None: ...
    @property
    def pareto_k(self) -> float | None: ...
    @property
    def map(self) -> Map | None: ...

@final
class ImportanceResult(SampleEstimator, _Outcome):
    @property
    def potentials(self) -> _Array: ...
    @property
    def log_weights(self) -> _Array: ...
    @property
    def log_evidence(self) -> float: ...
    @property
    def log_evidence_error(self) -> float: ...
    @property
    def ess(self) -> float: ...  # type: ignore[override]
    @property
    def pareto_k(self) -> float: ...
    @property
    def converged(self) -> bool: ...

@final
class MonteCarloResult(SampleEstimator, _Outcome):
    @property
    def qois(self) -> _Array: ...

def run_independence_sampler(
    xs: ArrayLike,
    map_potentials: ArrayLike,
    potentials: ArrayLike,
    *,
    seed: SupportsIndex | None = None,
) -> MCMCResult: ...

@final
class Divergences:
    def __new__(cls, log_weights: ArrayLike) -> Self: ...
    @property
    def hellinger(self) -> tuple[float, float]: ...
    @property
    def kl(self) -> tuple[float, float]: ...
    @property
    def reverse_kl(self) -> tuple[float, float]: ...
    @property
    def total_variation(self) -> tuple[float, float]: ...

@final
class RareEventResult(_Outcome):
    @property
    def probability(self) -> float: ...
    @property
    def standard_error(self) -> float: ...
    @property
    def relative_error(self) -> float: ...
    @property
    def given_event(self) -> SampleEstimator: ...
    @property
    def converged(self) -> bool: ...
    @property
    def map(self) -> MixtureMap | None: ...

def rare_event(
    response: Callable[[_Array], Any],
    threshold: float,
    prior: Map,
    *,
    log_likelihood: _Function | None = None,
    relative_error: float = 0.02,
    gradient: _Function | bool | None = None,
    vectorized: bool = False,
    max_evaluations: SupportsIndex | None = None,
    **options: Unpack[_RunOptions],
) -> RareEventResult: ...
def run_monte_carlo(
    qoi: _Function,
    prior: Map,
    n: SupportsIndex,
    *,
    quasi: bool = False,
    replicates: SupportsIndex | None = None,
    vectorized: bool = False,
    **options: Unpack[_QuantityOptions],
) -> MonteCarloResult: ...
def sample(
    log_likelihood: _Model | Sequence[_Model],
    prior: Map,
    *,
    ess: SupportsIndex = 1000,
    gradient: _Model | Sequence[_Model | bool | None] | bool | None = None,
    vectorized: bool = False,
    max_evaluations: SupportsIndex | None = None,
    max_seconds: float | None = None,
    **options: Unpack[_RunOptions],
) -> MCMCResult: ...
def run_irt_pcn(
    potential: _Function,
    dirt: Map,
    n: SupportsIndex,
    dt: float = 2.0,
    r0: ArrayLike | None = None,
    subset: _Subset = "first",
    verbose: bool = True,
    *,
    chains: SupportsIndex = 1,
    on_error: _OnError = "raise",
    seed: SupportsIndex | None = None,
    threads: SupportsIndex | None = None,
    workers: _Workers = None,
    executor: _Executor = None,
    store: _Path | None = None,
) -> MCMCResult: ...
@overload
def run_cirt_pcn(
    potential: _Function,
    dirt: Map,
    y: ArrayLike,
    n: SupportsIndex,
    dt: float = 2.0,
    r0: ArrayLike | None = None,
    subset: _Subset = "first",
    verbose: bool = True,
    *,
    chains: SupportsIndex = 1,
    on_error: _OnError = "raise",
    seed: SupportsIndex | None = None,
    threads: SupportsIndex | None = None,
    workers: _Workers = None,
    executor: _Executor = None,
    store: _Path | None = None,
) -> MCMCResult: ...
@overload
def run_cirt_pcn(
    potential: list[_Function] | tuple[_Function, ...],
    dirt: Map,
    y: ArrayLike,
    n: SupportsIndex,
    dt: float = 2.0,
    r0: ArrayLike | None = None,
    subset: _Subset = "first",
    verbose: bool = True,
    *,
    chains: SupportsIndex = 1,
    on_error: _OnError = "raise",
    seed: SupportsIndex | None = None,
    threads: SupportsIndex | None = None,
    workers: _Workers = None,
    executor: _Executor = None,
    store: None = None,
) -> list[MCMCResult]: ...
def run_importance_sampling(
    potential: _Function,
    dirt: Map,
    n: SupportsIndex,
    *,
    quasi: bool = False,
    replicates: SupportsIndex | None = None,
    **options: Unpack[_RunOptions],
) -> ImportanceResult: ...

# Multilevel estimates

_T = TypeVar("_T")
_Levels: TypeAlias = Sequence[_T] | Sequence[Sequence[Any]] | Mapping[Any, _T]
_Restrict: TypeAlias = Callable[[_Array, Any], ArrayLike]
_Counts: TypeAlias = SupportsIndex | _Levels[SupportsIndex] | NDArray[np.integer[Any]]

@final
class MultilevelResult(_Estimates):
    @property
    def table(self) -> dict[str, NDArray[Any]]: ...
    @property
    def costs(self) -> _Array: ...
    @property
    def cost(self) -> float: ...
    @property
    def evaluations(self) -> list[int]: ...
    @property
    def converged(self) -> bool: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def seed(self) -> int: ...
    def standard_error(self) -> _Array: ...
    def transformed(self, function: _Function, *, vectorized: bool = False) -> MultilevelResult: ...
    def plot(self, entry: _Coordinate | None = None) -> Any: ...
    def corrections(self, term: SupportsIndex) -> _Array: ...
    def to_arviz(self) -> Any: ...
    def summary(self) -> Summary: ...

@final
class MultilevelMCMC:
    def __new__(
        cls,
        levels: _Levels[Problem],
        kernel: MHKernel | Map | _Levels[MHKernel | Map],
        *,
        costs: ArrayLike | _Levels[float] | None = None,
        chains: SupportsIndex = 4,
        burn_in: _Counts | None = None,
        subchain: SupportsIndex | None = None,
        restrict: _Restrict | None = None,
        **options: Unpack[_RunOptions],
    ) -> Self: ...
    def run(
        self,
        x0: ArrayLike | None = None,
        *,
        tolerance: ArrayLike | None = None,
        num_samples: _Counts | None = None,
        max_cost: float | None = None,
    ) -> MultilevelResult: ...

@final
class MultilevelMonteCarlo:
    def __new__(
        cls,
        levels: _Levels[_Function],
        prior: Map | _Levels[Map],
        *,
        costs: ArrayLike | _Levels[float] | None = None,
        restrict: _Restrict | None = None,
        vectorized: bool = False,
        **options: Unpack[_QuantityOptions],
    ) -> Self: ...
    def run(
        self,
        *,
        tolerance: ArrayLike | None = None,
        num_samples: _Counts | None = None,
        max_cost: float | None = None,
    ) -> MultilevelResult: ...
