"""Models that are C functions."""

import _thread
import ctypes
import os
import subprocess
import threading

import numpy as np
import pytest
from chains import assert_moments, normal_problem, run, sampler, walk

import pullback as pb

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the C source is for POSIX")
SOURCE = """
#include <pthread.h>
#include <unistd.h>

double plain(int dim, double *x) {
    double sum = 0;
    for (int i = 0; i < dim; i++) sum += x[i] * x[i];
    return -0.5 * sum;
}

double potential(int dim, double *x) { return -plain(dim, x); }

double with_gradient(int dim, double *x, double *gradient) {
    for (int i = 0; i < dim; i++) gradient[i] -= x[i];
    return plain(dim, x);
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int load;
int peak_load;

double slow(int dim, double *x) {
    pthread_mutex_lock(&lock);
    if (++load > peak_load) peak_load = load;
    pthread_mutex_unlock(&lock);
    usleep(5000);
    pthread_mutex_lock(&lock);
    load--;
    pthread_mutex_unlock(&lock);
    return plain(dim, x);
}
"""
POINTER = ctypes.POINTER(ctypes.c_double)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("c") / "models.so"
    command = ["cc", "-shared", "-fPIC", "-pthread", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return path


def load(library, name, pointers=1, loader=ctypes.CDLL):
    function = loader(library)[name]
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_int] + [POINTER] * pointers
    return function


@pytest.mark.parametrize("kernel", [walk(), pb.MHKernel(pb.MALAProposal())])
def test_a_c_function_gives_the_chain_of_its_python_twin(library, kernel):
    result = run(pb.SamplingProblem(load(library, "with_gradient", 2), 2), kernel)
    np.testing.assert_allclose(result.xs, run(normal_problem(2), kernel).xs, atol=1e-9)
    assert_moments(result, 0, 1)


def test_a_c_function_serves_as_a_potential(library):
    rough = pb.Gaussian([0.2, 0], 2)
    result = pb.run_irt_pcn(load(library, "potential"), rough, 10_000, seed=1, verbose=False)
    assert_moments(result, 0, 1)


def test_a_c_function_runs_on_all_threads_and_gives_the_same_draws(library):
    problem = pb.SamplingProblem(load(library, "slow"), 2)
    peak_load = ctypes.c_int.in_dll(ctypes.CDLL(library), "peak_load")
    alone = run(problem, walk(0.01), 5, [0, 0], threads=1)
    assert peak_load.value == 1
    np.testing.assert_array_equal(run(problem, walk(0.01), 5, [0, 0], threads=4).xs, alone.xs)
    assert 1 < peak_load.value <= 4


def test_python_runs_meanwhile_and_ctrl_c_stops_the_chains(library):
    chains = sampler(pb.SamplingProblem(load(library, "plain"), 2), walk(), burn_in=10**12)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        chains.run()


def test_what_cannot_be_called_safely_is_refused(library):
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, POINTER)
    for function, message in [
        (ctypes.CDLL(library)["plain"], "declared signature"),
        (load(library, "plain", 3), "declared signature"),
        (load(library, "plain", loader=ctypes.PyDLL), "needs the GIL"),
        (prototype(lambda dim, x: 0.0), "wraps a Python function"),
        (prototype(), "null pointer"),
    ]:
        with pytest.raises(TypeError, match=f"log_density .*{message}"):
            pb.SamplingProblem(function, 2)
    for gradient in [True, np.negative]:
        with pytest.raises(ValueError, match="gradient must, in C, come from the model"):
            pb.SamplingProblem(load(library, "plain"), 2, gradient)
