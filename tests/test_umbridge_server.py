"""`UMBridgeServer`, against the umbridge package's client and against bare HTTP."""

import http.client
import json
import threading
import time

import numpy as np
import pytest
import umbridge
from bridges import INPUTS, OUTPUTS, curve, curve_hessians, curve_jacobian

import pullback as pb

PRIOR = pb.Prior([pb.Uniform(0, 2), pb.LogNormal(0, 1)])


def hessian_action(a, b, va, vb, s0, s1):
    action = np.r_[s0, s1] @ (curve_hessians(a, b) @ np.r_[va, vb])
    return action[:2], action[2:]


@pytest.fixture(scope="module")
def server():
    models = {
        "curve": pb.Piece(
            curve, [2, 1], [1, 2], jacobian=curve_jacobian, apply_hessian=hessian_action
        ),
        "fragile": pb.Piece(lambda x: 1 / float(x[0]), 1, 1),
        "prior": PRIOR,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        with pb.UMBridgeServer(models, 0, max_request_bytes=1000) as server:
            yield server


def ask(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=20)
    try:
        connection.request(method, path, json.dumps(body) if type(body) is dict else body, headers)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())
    finally:
        connection.close()


def test_the_packages_client_gets_values_and_every_block_of_the_derivatives(server):
    model = umbridge.HTTPModel(server.url, "curve")
    assert (model.get_input_sizes(), model.get_output_sizes()) == ([2, 1], [1, 2])
    x, v, s = np.random.default_rng(1).normal(size=(3, 3))
    x = [x[:2].tolist(), x[2:].tolist()]
    assert model(x) == [y.tolist() for y in curve(*x)]
    jacobian, hessians = curve_jacobian(*x), curve_hessians(*x)
    for o, i, j in np.ndindex(2, 2, 2):
        rows, first, second = OUTPUTS[o], INPUTS[i], INPUTS[j]
        sens, vec = s[rows].tolist(), v[second].tolist()
        assert model.gradient(o, i, x, sens) == pytest.approx(sens @ jacobian[rows, first])
        assert model.apply_jacobian(o, j, x, vec) == pytest.approx(jacobian[rows, second] @ vec)
        expected = sens @ (hessians[rows, first, second] @ vec)
        assert model.apply_hessian(o, i, j, x, sens, vec) == pytest.approx(expected)


def test_a_map_is_three_models(server):
    assert umbridge.supported_models(server.url) == server.names
    forward, inverse, density = (umbridge.HTTPModel(server.url, n) for n in server.names[2:])
    (x,), (potential,) = PRIOR.eval_irt([0.3, -1.0])
    assert forward([[0.3, -1.0]]) == [x.tolist(), [-potential]]
    assert inverse([x.tolist()])[0] == pytest.approx([0.3, -1.0])
    assert density([x.tolist()]) == [[-potential]]
    assert density([[3.0, 1.0]]) == [[-np.inf]]


def test_an_exception_reaches_both_clients(server):
    model = umbridge.HTTPModel(server.url, "fragile")
    assert not model.supports_gradient()
    with pytest.raises(Exception, match="InvalidOutput: ZeroDivisionError"):
        model([[0.0]])
    with pytest.raises(RuntimeError, match="status 500: InvalidOutput: ZeroDivisionError"):
        pb.UMBridgeModel(server.url, "fragile")([0.0])


GOOD = {"name": "curve", "input": [[1, 2], [3]], "outWrt": 0, "inWrt": 0, "sens": [1]}


@pytest.mark.parametrize(
    ("path", "body", "status", "kind", "words"),
    [
        ("/Evaluate", GOOD | {"name": "other"}, 400, "ModelNotFound", '"curve", "fragile"'),
        ("/Evaluate", GOOD | {"input": [[1, 2, 3]]}, 400, "InvalidInput", "[2, 1], not [3]"),
        ("/Evaluate", GOOD | {"config": {"level": 1}}, 400, "InvalidInput", "takes no config"),
        ("/Evaluate", GOOD | {"config": "fine"}, 400, "InvalidInput", "takes no config"),
        ("/Evaluate", "{", 400, "InvalidInput", "cannot be read"),
        ("/Gradient", GOOD | {"inWrt": 2}, 400, "InvalidInput", "inWrt must be an index below 2"),
        ("/Gradient", GOOD | {"sens": []}, 400, "InvalidInput", "sens must hold 1"),
        ("/Gradient", GOOD | {"name": "fragile"}, 400, "UnsupportedFeature", "Gradient"),
        ("/TestShMem", GOOD, 404, "UnsupportedFeature", "no /TestShMem"),
        ("/Info", GOOD, 405, "UnsupportedFeature", "takes no POST"),
        ("/Evaluate", " " * 3_000_000, 413, "InvalidInput", "over 1000"),
        ("/Evaluate", [b"{}"], 411, "InvalidInput", "Content-Length"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_get_the_protocols_errors(server, path, body, status, kind, words):
    found, reply = ask(server, "POST", path, body)
    assert (found, reply["error"]["type"]) == (status, kind) and words in reply["error"]["message"]
    assert ask(server, "POST", "/Gradient", GOOD | {"config": None}) == (200, {"output": [6, 3]})


def test_a_client_may_begin_with_head(server):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=20)
    connection.request("HEAD", "/")
    assert connection.getresponse().getheader("Connection") == "close"
    connection.close()


def test_it_listens_on_loopback_and_limits_headers(server):
    assert "on 127.0.0.1:" in repr(server)
    assert ask(server, "GET", "/Info", Padding="x" * 20_000)[0] == 431
    with pytest.raises(RuntimeError, match=r"cannot listen on 127\.0\.0\.1"):
        pb.UMBridgeServer({"prior": PRIOR}, int(server.url.rpartition(":")[2]))
    with pytest.raises(TypeError, match="a Piece or a Map"):
        pb.UMBridgeServer({"f": len}, 0)


@pytest.mark.parametrize("concurrency", [1, 3])
def test_as_many_calls_run_as_are_allowed_and_closing_frees_the_port(concurrency):
    all_in, inside = threading.Barrier(concurrency, timeout=20), []

    def crowd(x):
        inside.append(x)
        all_in.wait()
        time.sleep(0.01)
        count = len(inside)
        all_in.wait()
        inside.pop()
        return count

    models = {"crowd": pb.Piece(crowd, 1, 1)}
    with pb.UMBridgeServer(models, 0, concurrency=concurrency) as server:
        model = pb.UMBridgeModel(server.url, "crowd", concurrency=6)
        assert set(model(np.zeros((6, 1)))) == {concurrency}
    server.wait()
    with pb.UMBridgeServer({"crowd": pb.Piece(abs, 1, 1)}, int(server.url.rpartition(":")[2])):
        assert model([-2.0]) == 2
