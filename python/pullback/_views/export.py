"""Draws as ArviZ's data."""

from collections import Counter
from typing import Any

import numpy as np

from .._pullback import MultilevelResult, SampleEstimator, __version__, _resample, _variables
from . import require

# With fewer, resampling would round the weights visibly.
LEAST_RESAMPLED = 1000


def to_arviz(result: SampleEstimator) -> Any:
    shape, attributes = result.draws.shape[:2], _provenance(result)
    rows = _resample(result, max(len(result.xs), LEAST_RESAMPLED))
    if rows is not None:
        attributes |= {"resampled_from": len(result.xs), "weight_ess": float(np.min(result.ess))}

    def group(names: list[str], table: Any) -> Any:
        table = np.reshape(table, (shape[0] * shape[1], len(names)))
        table = table.reshape(*shape, len(names)).copy() if rows is None else table[rows][None]
        return _dataset(names, table, attributes)

    groups = {"posterior": group(result.names, result.draws)}
    if (potentials := getattr(result, "potentials", None)) is not None:
        groups["sample_stats"] = group(["lp"], -potentials)
    if (qoi := getattr(result, "qoi", None)) is not None:
        groups["qoi"] = group(qoi.names, qoi.draws)
    return _gathered(groups)


def terms_to_arviz(result: MultilevelResult) -> Any:
    """No group is a `posterior`, since only the sum of their means estimates anything."""
    groups, attributes = {}, _provenance(result)
    for term, index in enumerate(result.table["index"]):
        name = "_".join(map(str, ["term", *index]))
        groups[name] = _dataset(result.names, result.corrections(term), attributes)
    return _gathered(groups)


def _library(name: str) -> Any:
    require("arviz", "to_arviz()", "arviz")
    return require(name, "to_arviz()", "arviz")


def _dataset(names: list[str], table: Any, attributes: dict[str, Any]) -> Any:
    dataset = _library("xarray").Dataset(_arrays(names, table), attrs=attributes)
    return dataset.assign_coords({axis: np.arange(n) for axis, n in dataset.sizes.items()})


def _gathered(groups: dict[str, Any]) -> Any:
    if (arviz := _library("arviz")).__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return _library("xarray").DataTree.from_dict(groups)


def _arrays(names: list[str], table: Any) -> dict[str, tuple[tuple[str, ...], Any]]:
    """Gathers `x[0]`, `x[1]`, ... into `x`. A name that xarray cannot hold gets its store's key."""
    variables = _variables(names)
    claims = Counter(["chain", "draw", "sample", "pred_id", "", ".", ".."])
    for name, key, _, _, is_vector in variables:
        claims.update({name, key} | ({f"{name}_dim_0", f"{key}_dim_0"} if is_vector else set()))
    arrays: dict[str, tuple[tuple[str, ...], Any]] = {}
    for name, key, start, stop, is_vector in variables:
        label = name if claims[name] == 1 and "/" not in name and "~" not in key else key
        if is_vector:
            arrays[label] = ("chain", "draw", f"{label}_dim_0"), table[..., start:stop]
        else:
            arrays[label] = ("chain", "draw"), table[..., start]
    return arrays


def _provenance(result: SampleEstimator | MultilevelResult) -> dict[str, Any]:
    found = {"inference_library": "pullback", "inference_library_version": __version__}
    numbers = ["evaluations", "log_evidence", "log_evidence_error"]
    known: dict[str, Any] = {name: getattr(result, name, None) for name in numbers}
    # As text, since netCDF holds no lists of strings and JSON readers round large integers.
    known["seed"] = str(getattr(result, "seed", "")) or None
    known["warnings"] = "\n".join(getattr(result, "warnings", [])) or None
    return found | {name: value for name, value in known.items() if value is not None}
