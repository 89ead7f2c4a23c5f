"""`TorchModel` and `JAXModel`. Each is tested only where its library is installed."""

import numpy as np
import pytest
import remote
from remote import PRIOR, QUIET

import pullback as pb

XS = np.random.default_rng(1).normal(size=(5, 2))


def batched(xs):
    return remote.log_likelihood(xs.T)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return jax


@pytest.fixture(params=["torch", "jax"])
def adapter(request):
    request.getfixturevalue(request.param)
    return {"torch": pb.TorchModel, "jax": pb.JAXModel}[request.param]


@pytest.mark.parametrize("vectorized", [False, True])
def test_values_and_gradients_are_exact_for_points_and_batches(adapter, vectorized):
    model = adapter(batched if vectorized else remote.log_likelihood, vectorized=vectorized)
    values, gradients = batched(XS), [remote.gradient(x) for x in XS]
    np.testing.assert_allclose(model(XS), values, rtol=1e-14)
    np.testing.assert_allclose(model.gradient(XS), gradients, rtol=1e-13)
    value, gradient = model.value_and_gradient(XS[3])
    assert value == pytest.approx(values[3], rel=1e-14)
    np.testing.assert_allclose(gradient, gradients[3], rtol=1e-13)


def test_it_drives_a_gradient_kernel_here_and_on_a_worker(adapter):
    def draws(model, **where):
        problem = pb.InferenceProblem(model, PRIOR, gradient=True)
        kernel = pb.MHKernel(pb.MALAProposal(0.2))
        return pb.MultiChainMCMC(problem, kernel, 20, burn_in=0, **QUIET, **where).run([0, 0]).draws

    model = adapter(remote.log_likelihood).value_and_gradient
    np.testing.assert_allclose(draws(model), draws(remote.paired), atol=1e-10)
    np.testing.assert_array_equal(draws(model, workers=1), draws(model))


def test_it_serves_as_a_forward_model_but_has_no_gradient_then(adapter):
    forward = adapter(lambda x: x * x)
    ours, theirs = (
        pb.GaussianLikelihood(f, [1, 2], 0.5, vectorized=True) for f in (forward, np.square)
    )
    np.testing.assert_allclose(ours(XS), theirs(XS), rtol=1e-14)
    with pytest.raises(ValueError, match="one number for each point"):
        forward.gradient(XS)
    with pytest.raises(ValueError, match="leave out vectorized"):
        adapter(lambda x: x.sum(), vectorized=True)(XS)


def test_a_torch_module_keeps_its_dtype_and_its_parameters_get_no_gradient(torch):
    module = torch.nn.Linear(2, 1)
    with torch.no_grad():
        gradients = pb.TorchModel(module, vectorized=True).gradient(XS)
    assert gradients.dtype == np.float64
    np.testing.assert_array_equal(gradients, module.weight.detach().expand(5, 2))
    assert module.weight.grad is None


def test_torch_gets_its_points_on_the_device_of_the_module(torch):
    class Probe(torch.nn.Linear):
        def forward(self, x):
            return torch.tensor(float(x.device.type == "meta"))

    assert pb.TorchModel(Probe(2, 1, device="meta"))(XS[0]) == 1
    assert pb.TorchModel(Probe(2, 1, device="meta"), device="cpu")(XS[0]) == 0


def test_torch_takes_minus_infinity_but_refuses_a_broken_graph(torch):
    model = pb.TorchModel(lambda x: x.log().sum() if (x > 0).all() else -np.inf)
    values, gradients = model.value_and_gradient([[1, 2], [-1, 2]])
    assert (values[1], gradients[0].tolist()) == (-np.inf, [1, 0.5])
    assert model.value_and_gradient([-1, 2])[0] == -np.inf
    with pytest.raises(ValueError, match="cut off from x"):
        pb.TorchModel(lambda x: x.detach().sum()).gradient(XS)


def test_jax_compiles_once_for_each_power_of_two(jax):
    shapes = []
    model = pb.JAXModel(lambda xs: shapes.append(xs.shape) or batched(xs), vectorized=True)
    for count in [3, 4, 5, 3]:
        assert len(model(XS[:count])) == count
    assert shapes == [(4, 2), (8, 2)]


def test_jax_never_rounds_to_single_precision_unasked(jax):
    model = pb.JAXModel(remote.log_likelihood, device=jax.devices()[0])
    jax.config.update("jax_enable_x64", False)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        pb.JAXModel(remote.log_likelihood)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        model(XS)
    single = pb.JAXModel(remote.log_likelihood, dtype=np.float32)
    np.testing.assert_allclose(single(XS), batched(XS), rtol=1e-5)


def test_a_model_on_a_gpu_gives_the_exact_posterior(adapter, request):
    library = request.getfixturevalue(request.node.callspec.id)
    if adapter is pb.TorchModel:
        device = "cuda" if library.cuda.is_available() else None
    else:
        device = next((one for one in library.devices() if one.platform == "gpu"), None)
    if device is None:
        pytest.skip("there is no GPU")
    model = adapter(lambda xs: -2 * ((xs - 1) ** 2).sum(1), vectorized=True, device=device)
    np.testing.assert_allclose(model.gradient(XS), -4 * (XS - 1), rtol=1e-14)
    prior, settings = pb.Gaussian([0, 0]), {"gradient": True, "vectorized": True, **QUIET}
    result = pb.sample(model.value_and_gradient, prior, ess=2000, **settings)
    assert (abs(result.mean() - 0.8) < 4.5 * result.standard_error()).all()
    # A worker must set up the GPU for itself, after this process has used it.
    far = pb.sample(model.value_and_gradient, prior, ess=2000, workers=2, **settings)
    assert (abs(far.mean() - 0.8) < 4.5 * far.standard_error()).all()
