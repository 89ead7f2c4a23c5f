"""Pickles that version 0.1.0 wrote must open whole."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import pullback as pb

# By name: the pickle, its class, and for each of some attributes or calls what it gave then.
OLD = pickle.loads((Path(__file__).parent / "fixtures" / "pickles-1.pickle").read_bytes())


@pytest.mark.parametrize("name", OLD)
def test_it_opens_and_answers_as_it_did(name):
    pickled, class_name, answers = OLD[name]
    loaded = pickle.loads(pickled)
    assert type(loaded) is getattr(pb, class_name)
    for path, arguments, expected in answers:
        found = loaded
        for attribute in path.split("."):
            found = getattr(found, attribute)
        found = found if arguments is None else found(*arguments)
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-9, err_msg=path)
        else:
            np.testing.assert_equal(found, expected, err_msg=path)
