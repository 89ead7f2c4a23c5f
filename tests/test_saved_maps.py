import copy
import json
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import pullback as pb

FIXTURES = Path(__file__).parent / "fixtures"
PRIOR = pb.Prior({"a": pb.Normal(0, 1), "β <2>": pb.Gamma(2, 1)})


def log_likelihood(xs):
    return -8 * (xs[:, 1] - 1 - xs[:, 0] ** 2 / 2) ** 2


def potential(xs):
    return PRIOR.eval_potential(xs) - log_likelihood(xs)


@pytest.fixture(scope="module")
def dirt():
    return pb.DIRT(potential, PRIOR, seed=1, verbose=False)


@pytest.fixture(scope="module")
def result():
    return pb.sample(log_likelihood, PRIOR, ess=400, vectorized=True, seed=1, verbose=False)


def assert_same(one, other):
    assert (type(one), one.names, repr(one)) == (type(other), other.names, repr(other))
    rs = 3 * np.random.default_rng(1).normal(size=(50, one.dim))
    for mine, theirs in zip(one.eval_irt(rs), other.eval_irt(rs), strict=True):
        np.testing.assert_array_equal(mine, theirs)


def test_each_class_of_map_is_loaded_and_unpickled_as_itself(dirt, result, tmp_path):
    field = pb.KarhunenLoeve(lambda s, t: np.exp(-((s - t) ** 2)), np.linspace(0, 2, 9))
    maps = [
        dirt,
        dirt.marginal(1),
        result.map,
        PRIOR,
        pb.Prior([pb.TruncatedNormal(0, 1, lower=2)]),
        pb.Gaussian([1, 2], [[2, 1], [1, 3]]),
        pb.LowRankLaplace(log_likelihood, PRIOR, x0=[0.1, 1], vectorized=True),
        field,
    ]
    for map in maps:
        map.save(tmp_path / "map")
        loaded = pb.Map.load(str(tmp_path / "map"))
        for other in loaded, pickle.loads(pickle.dumps(map)), copy.deepcopy(loaded):
            assert_same(map, other)
    np.testing.assert_array_equal(loaded.modes, field.modes)
    assert [path.name for path in tmp_path.iterdir()] == ["map"]


def test_a_loaded_map_keeps_its_report_and_drives_the_same_chain(dirt, tmp_path):
    dirt.save(tmp_path / "map")
    loaded = pb.DIRT.load(tmp_path / "map")
    assert str(loaded.report) == str(dirt.report)
    chains = [pb.run_irt_pcn(potential, m, 2000, seed=1, verbose=False) for m in (dirt, loaded)]
    np.testing.assert_array_equal(chains[0].xs, chains[1].xs)


def test_a_pickled_result_keeps_its_map(result):
    restored = pickle.loads(pickle.dumps(result)).map
    assert_same(result.map, restored)
    assert_same(result.map.to_dirt(seed=1), restored.to_dirt(seed=1))


def test_a_python_law_is_refused_by_name_and_the_old_file_stays(tmp_path):
    prior = pb.Prior({"a": pb.Normal(0, 1), "depth": scipy.stats.gumbel_r()})
    dirt = pb.DIRT(prior.eval_potential, prior, seed=1, verbose=False)
    (tmp_path / "map").write_text("old")
    for attempt in lambda: dirt.save(tmp_path / "map"), lambda: pickle.dumps(dirt):
        with pytest.raises(ValueError, match=r'cannot be saved.*gumbel_r.*"depth"'):
            attempt()
    assert (tmp_path / "map").read_text() == "old"
    assert_same(prior, pickle.loads(pickle.dumps(prior)))
    result = pb.run_irt_pcn(prior.eval_potential, dirt, 2000, seed=1, verbose=False)
    restored = pickle.loads(pickle.dumps(result))
    assert restored.map is None
    np.testing.assert_array_equal(restored.xs, result.xs)


def with_header(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text


def test_bad_files_are_refused_by_their_cause(dirt, tmp_path):
    path = tmp_path / "map"
    dirt.save(path)
    whole = path.read_bytes()
    size = 8 + struct.unpack("<Q", whole[:8])[0]
    header = json.loads(whole[8:size])
    huge = {"dtype": "F64", "shape": [2**40], "data_offsets": [0, 2**43]}
    files = [
        (b"", "is cut short"),
        (whole[: size - 20], "is cut short"),
        (whole[:-8], "is cut short"),
        (with_header({"__metadata__": header["__metadata__"], "0.x": huge}), "is cut short"),
        (whole + b"\n", "is damaged: 1 bytes follow"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), "is damaged: its checksum"),
        (b"time,count\n1,2\n3,4\n", "not a safetensors file"),
        (pickle.dumps(dirt), "not a safetensors file"),
        (with_header({"__metadata__": {"format": "pt"}}), "that pullback did not write"),
        (with_header({"__metadata__": {"pullback": '{"version": 2}'}}), "version 2.*upgrade"),
    ]
    for contents, cause in files:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=f"map .*{cause}"):
            pb.DIRT.load(path)
    PRIOR.save(path)
    with pytest.raises(ValueError, match="holds a Prior, not a DIRT"):
        pb.DIRT.load(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        pb.DIRT.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        dirt.save(tmp_path / "absent" / "map")
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        dirt.save(tmp_path / "folder")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "map"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_a_link_is_followed_and_a_pipe_is_not_replaced(tmp_path):
    (tmp_path / "link").symlink_to("map")
    for _ in "new", "replaced":
        PRIOR.save(tmp_path / "link")
        assert (tmp_path / "link").is_symlink() and (tmp_path / "map").is_file()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        PRIOR.save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("name", ["dirt", "mixture", "laplace"])
def test_files_of_format_1_give_what_they_gave_when_written(name):
    expected = json.loads((FIXTURES / "maps-1" / "expected.json").read_text())
    loaded = pb.Map.load(FIXTURES / "maps-1" / f"{name}.safetensors")
    assert loaded.names == PRIOR.names
    for found, then in zip(loaded.eval_irt(expected["rs"]), expected[name], strict=True):
        np.testing.assert_allclose(found, then, rtol=1e-9)
