"""chain.cpp with the target in Python, for MUQ's own interpreter."""

import sys
import time

import muq.Modeling as modeling
import muq.SamplingAlgorithms as sampling
import numpy as np

dim, power = int(sys.argv[1]), float(sys.argv[2])
options = dict(option.split("=") for option in sys.argv[3:])
factor = -0.5 * power


class Target(modeling.PyModPiece):
    def EvaluateImpl(self, inputs):
        x = inputs[0]
        self.outputs = [np.array([factor * x.dot(x)])]

    def GradientImpl(self, output, wrt, inputs, sensitivity):
        self.gradient = -inputs[0]


target = Target([dim], [1])
problem = sampling.SamplingProblem(target)
if "Beta" in options:
    proposal = sampling.CrankNicolsonProposal(options, problem, modeling.Gaussian(np.zeros(dim)))
    kernel = sampling.MHKernel(options, problem, proposal)
else:
    kernel = (sampling.DRKernel if "NumStages" in options else sampling.MHKernel)(options, problem)
sampler = sampling.SingleChainMCMC(options, [kernel])

began = time.process_time()
chain = sampler.Run([np.ones(dim)])
print(time.process_time() - began, np.mean(np.diff(chain.AsMatrix()[0]) != 0))
