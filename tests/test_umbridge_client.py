"""`UMBridgeModel`, against the umbridge package's server and against mocks that misbehave."""

import itertools
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time

import bridges
import numpy as np
import pytest
from bridges import Mock

import pullback as pb

NORMAL = pb.Prior([pb.Normal(0, 1)])
QUICK = {"ess": 400, "seed": 1, "verbose": False}


@pytest.fixture(scope="module")
def url():
    command = [sys.executable, bridges.__file__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield server.stdout.readline().decode().strip()
        server.kill()


def test_values_and_derivatives_of_several_inputs_and_outputs(url):
    model = pb.UMBridgeModel(url, "curve")
    assert (model.input_sizes, model.output_sizes) == ([2, 1], [1, 2])
    assert all(model.supports.values())
    x, v, s = np.random.default_rng(1).normal(size=(3, 3))
    jacobian, hessians = bridges.curve_jacobian(x[:2], x[2:]), bridges.curve_hessians(x[:2], x[2:])
    assert np.array_equal(model(x), np.concatenate(bridges.curve(x[:2], x[2:])))
    np.testing.assert_allclose(model.gradient(x, s), s @ jacobian, rtol=1e-13)
    np.testing.assert_allclose(model.apply_jacobian(x, v), jacobian @ v, rtol=1e-13)
    np.testing.assert_allclose(model.apply_hessian(x, v, s), s @ (hessians @ v), rtol=1e-13)
    assert model.calls["evaluate"] == 1


def test_a_log_likelihood_gives_the_draws_of_the_local_function(url):
    model = pb.UMBridgeModel(url, "bowl", config={"centre": np.int64(2)}, concurrency=4)
    local = pb.sample(lambda x: -0.5 * (float(x[0]) - 2) ** 2, NORMAL, **QUICK)
    result = pb.sample(model, NORMAL, **QUICK)
    assert np.array_equal(result.draws, local.draws)
    assert model.load["requests"] == result.evaluations
    assert abs(result.mean()[0] - 1) < 4 * result.standard_error()[0]
    assert pickle.loads(pickle.dumps(model))([3.0]) == -0.5


def test_the_packages_infinities_and_exceptions(url):
    model = pb.UMBridgeModel(url, "bowl")
    assert model([-101.0]) == -np.inf
    with pytest.raises(RuntimeError, match=r"at \[101.0\].*/Evaluate .*status 500: 500 Internal"):
        model([101.0])
    with pytest.raises(RuntimeError, match="cannot send NaN"):
        model([np.nan])


def test_names_and_addresses(url):
    assert pb.UMBridgeModel(url.removeprefix("http://") + "/", "bowl")([2.0]) == -2
    with pytest.raises(ValueError, match=r'\["curve","bowl"\], not "Bowl"'):
        pb.UMBridgeModel(url, "Bowl")
    with pytest.raises(ValueError, match="must begin with http://"):
        pb.UMBridgeModel(url.replace("http", "https"), "bowl")
    with pytest.raises(RuntimeError, match="status 404"):
        pb.UMBridgeModel(url + "/elsewhere", "bowl")
    for bad in [{"concurrency": 0}, {"timeout": 0}, {"config": {"a": np.nan}}, {"config": {1: id}}]:
        with pytest.raises(ValueError, match=next(iter(bad))):
            pb.UMBridgeModel(url, "bowl", **bad)


def test_an_empty_input_is_sent_and_servers_must_agree():
    with Mock(lambda x: [[sum(x[0])]], inputs=[2, 0]) as mock, Mock(None) as other:
        assert pb.UMBridgeModel(mock.url, "forward")([1, 2]) == 3
        assert mock.queries == [{"name": "forward", "config": {}, "input": [[1, 2], []]}]
        with pytest.raises(ValueError, match="must name one model"):
            pb.UMBridgeModel([mock.url, other.url], "forward")


def chains(model, **options):
    problem, kernel = pb.InferenceProblem(model, NORMAL), pb.MHKernel(pb.MHProposal(variance=1.0))
    options = {"num_samples": 4, "burn_in": 0, "chains": 8, "seed": 1, "verbose": False} | options
    return pb.MultiChainMCMC(problem, kernel, **options).run([0.0])


USES = {
    "call": lambda model: model(np.zeros((16, 1))),
    "log-likelihood": lambda model: chains(model, threads=1),
    "forward": lambda model: chains(pb.GaussianLikelihood(model, [0.0], sd=1)),
    "graph": lambda model: chains(
        pb.Graph({"x": 1}, {"y": (model, "x"), "z": (pb.Piece.density(NORMAL), "y")}, "z")
    ),
}


@pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
@pytest.mark.parametrize("use", USES)
def test_requests_overlap_up_to_the_limit_at_each_server(use):
    all_in = threading.Barrier(8, timeout=20)  # no request is answered until eight are in flight

    def answer(x):
        all_in.wait()
        return x

    with Mock(answer) as one, Mock(answer) as other:
        model = pb.UMBridgeModel([one.url, other.url], "forward", concurrency=4)
        USES[use](model)
    assert len(one.queries) == len(other.queries) > 0
    assert model.load["peak_concurrency"] == 8 and 1 < model.load["mean_concurrency"] <= 8
    assert model.load["retries"] == 0


def test_results_keep_their_order_and_bits():
    points = np.array([[1e8 + 1e-6], [0.1 + 0.2], [5e-324], [-1.7976931348623157e308]])
    with Mock(lambda x: time.sleep(0.05 * (x[0][0] > 1)) or x) as mock:
        assert np.array_equal(
            pb.UMBridgeModel(mock.url, "forward", concurrency=4)(points), points.T[0]
        )


FAILURES = {
    "status 500: solver diverged": (500, "solver diverged"),
    "status 500: no message": (500, ""),
    "status 500: bad mesh": (500, "", ("EXCEPTION_WHAT", "bad mesh")),
    "InvalidOutput: short": (500, '{"error": {"type": "InvalidOutput", "message": "short"}}'),
    "status 200, but with NaN": (200, '{"output": [[nan]] }'),
    "NaN or null": (200, '{"output":[[null]]}'),
}


@pytest.mark.parametrize("message", FAILURES)
def test_a_failure_stops_or_is_retried_or_is_rejected_and_counted(message):
    with Mock(lambda x: FAILURES[message] if x[0][0] > 0.5 else [[0]]) as mock:
        model = pb.UMBridgeModel(mock.url, "forward", concurrency=3, allow_nan=False)
        with pytest.warns(pb.PullbackWarning) as caught:
            result = chains(model, on_error="reject")
        failures = sum(query["input"][0][0] > 0.5 for query in mock.queries)
        assert f"failed at {failures} of {len(mock.queries)} points" in str(caught[0].message)
        assert result.xs.max() <= 0.5
        with pytest.raises(RuntimeError, match=rf"failed at \[[\d.]+\]: .*{message}"):
            chains(model)

    replies = itertools.chain([FAILURES[message]] * 5, [[[7]]])
    with Mock(lambda x: next(replies)) as mock:
        model = pb.UMBridgeModel(mock.url, "forward", retries=2, allow_nan=False)
        with pytest.raises(RuntimeError, match="tried 3 times"):
            model([1.0])
        assert (model([1.0]), model.load["requests"], model.load["retries"]) == (7, 6, 4)


def test_nan_is_passed_on_by_default():
    with Mock(lambda x: (200, '{"output": [[nan, null, -inf, 2]]}'), outputs=[4]) as mock:
        found = pb.UMBridgeModel(mock.url, "forward")([0.0])
    np.testing.assert_array_equal(found, [np.nan, np.nan, -np.inf, 2])


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (None, "broke off"),
        ((503, "busy"), "status 503: busy"),
        ((200, "<html>"), "not answer in JSON: <html>"),
        ([[1, 2]], r"sizes \[2\] in place of \[1\]"),
        ((400, '{"error": {"type": "ModelNotFound", "message": "gone"}}'), "ModelNotFound: gone"),
    ],
)
def test_a_broken_server_is_never_taken_for_zero_density(reply, message):
    with Mock(lambda x: reply) as mock, pytest.raises(RuntimeError, match=message):
        chains(pb.UMBridgeModel(mock.url, "forward", reconnect=0.1), on_error="reject")


@pytest.mark.skipif(sys.platform == "win32", reason="a closed port takes seconds to refuse")
def test_a_lost_server_is_passed_over_and_taken_back():
    points = np.arange(20.0)[:, None]
    with Mock(lambda x: x) as staying:
        with Mock(lambda x: x) as leaving:
            model = pb.UMBridgeModel([leaving.url, staying.url], "forward", reconnect=0.2)
        assert np.array_equal(model(points), points[:, 0]) and len(staying.queries) == 20
        staying.answer = lambda x: (503, "closing")
        with pytest.raises(RuntimeError, match=r"cannot be reached|closing"):
            model(points)
        with Mock(lambda x: x, port=leaving.server_port) as back:
            time.sleep(0.5)
            assert model([3.0]) == 3 and len(back.queries) == 1


def test_a_late_answer_times_out_and_is_not_given_to_the_next_point():
    release = threading.Event()
    with Mock(lambda x: x if x == [[2]] or release.wait(20) else None) as mock:
        model = pb.UMBridgeModel(mock.url, "forward", timeout=0.5)
        with pytest.raises(RuntimeError, match="timeout of 500ms"):
            model([1.0])
        release.set()
        assert model([2.0]) == 2


def test_points_behind_a_slow_one_are_not_rejected_with_it():
    worker, count = threading.Lock(), itertools.count()

    def answer(x):
        with worker:
            time.sleep(1.5 * (next(count) == 12))
        return [[0]]

    with Mock(answer) as mock, pytest.warns(pb.PullbackWarning) as caught:
        chains(pb.UMBridgeModel(mock.url, "forward", timeout=0.4), on_error="reject")
    assert f"failed at 1 of {len(mock.queries)} points" in str(caught[0].message)


@pytest.mark.parametrize("has_dead_peer", [False, True])
def test_a_server_that_stays_busy_is_down_until_it_answers(has_dead_peer):
    release = threading.Event()
    with Mock(lambda x: release.wait(60) and x) as mock:
        with Mock(None) as peer:
            urls = [mock.url] + [peer.url] * has_dead_peer
            model = pb.UMBridgeModel(urls, "forward", concurrency=2, timeout=0.4, reconnect=0.5)
        with pytest.raises(RuntimeError, match="reached" if has_dead_peer else "still unanswered"):
            chains(model, on_error="reject")
        assert len(mock.queries) == 2
        release.set()
        time.sleep(0.5)
        assert model([3.0]) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="a full backlog must leave connections hanging")
def test_a_connection_that_hangs_is_no_timeout_of_the_model():
    with Mock(None) as mock:
        model = pb.UMBridgeModel(mock.url, "forward", timeout=0.5, reconnect=0.1)
    address = ("127.0.0.1", mock.server_port)
    with (
        socket.create_server(address, backlog=0),
        socket.create_connection(address),
        pytest.raises(RuntimeError, match="cannot be reached"),
    ):
        model([1.0])


@pytest.mark.parametrize("concurrency", [1, 4])
def test_ctrl_c_is_heard_while_the_server_is_silent(concurrency):
    count, release = itertools.count(), threading.Event()

    def answer(x):
        if (number := next(count)) == 24:
            signal.raise_signal(signal.SIGINT)
        return [[0]] if number < 24 or release.wait(60) else None

    with Mock(answer) as mock:
        model = pb.UMBridgeModel(mock.url, "forward", concurrency=concurrency, retries=5)
        with pytest.raises(KeyboardInterrupt) as caught:
            chains(model, on_error="reject")
        assert caught.value.partial_result.draws.shape == (8, 2, 1)
        assert model.load["retries"] == 0
        release.set()
        assert model([1.0]) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the stall depends on the TCP stack")
def test_connections_are_reused_unless_that_stalls():
    for nagle, expected in [(False, range(1, 20)), (True, range(20, 41))]:
        with Mock(lambda x: x, nagle=nagle) as mock:
            model = pb.UMBridgeModel(mock.url, "forward")
            before = len(mock.connections)
            model(np.zeros((40, 1)))
            assert len(mock.connections) - before in expected


def test_a_stored_run_keeps_each_point_and_knows_its_model(tmp_path):
    def answer(x):
        return (500, "crash") if len(mock.queries) == 70 else [[-(x[0][0] ** 2) + offset]]

    offset, store = 0, tmp_path / "run.zarr"
    with Mock(answer) as mock:
        model = pb.UMBridgeModel(mock.url, "forward")
        with pytest.raises(RuntimeError, match="crash"):
            pb.sample(model, NORMAL, store=store, **QUICK)
        result = pb.sample(model, NORMAL, store=store, **QUICK)
        # The crash, and the check of the model: the last point, and four of the 69 before.
        assert len(mock.queries) == result.evaluations + 1 + 5
        offset = 1
        with pytest.raises(ValueError, match="another model"):
            pb.sample(model, NORMAL, store=store, **QUICK)
