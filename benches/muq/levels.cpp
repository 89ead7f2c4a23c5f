// MUQ's multilevel MCMC on three levels of the compiled target, with no subsampling. multilevel.py
// gives it dim and the steps of each term. It prints the processor time.

#include <ctime>
#include <iostream>

#include <MUQ/Modeling/ModPiece.h>
#include <MUQ/SamplingAlgorithms/MIMCMC.h>

using namespace muq::Modeling;
using Eigen::VectorXd;

extern "C" double log_density(int dim, const double *x);

struct Level : ModPiece {
    Level(int dim) : ModPiece(Eigen::VectorXi::Constant(1, dim), Eigen::VectorXi::Ones(1)) {
        outputs.assign(1, VectorXd(1));
    }

    void EvaluateImpl(ref_vector<VectorXd> const &in) override {
        outputs[0](0) = log_density(in[0].get().size(), in[0].get().data());
    }
};

int main(int, char **arguments) {
    int dim = std::stoi(arguments[1]), steps = std::stoi(arguments[2]);
    boost::property_tree::ptree options;
    options.put("PrintLevel", 0);
    options.put("Proposal.Method", "MHProposal");
    options.put("Proposal.ProposalVariance", 2.38 * 2.38 / dim);
    std::vector<std::shared_ptr<ModPiece>> levels;
    for (std::string level : {"0", "1", "2"}) {
        levels.push_back(std::make_shared<Level>(dim));
        options.put("NumSamples_" + level, steps);
        options.put("MLMCMC.Subsampling_" + level, 0);
    }
    options.put("NumSamples", steps);
    muq::SamplingAlgorithms::MIMCMC sampler(options, VectorXd::Ones(dim).eval(), levels);

    std::clock_t began = std::clock();
    auto estimator = sampler.Run();
    double ran = double(std::clock() - began) / CLOCKS_PER_SEC;
    double error = estimator->Mean().norm() + estimator->StandardError().norm();
    std::cout << "\n" << error << " " << ran << " " << double(std::clock() - began) / CLOCKS_PER_SEC << "\n";
}
