// One MUQ chain on the compiled target. peer_muq.py gives it: dim, power, then options as
// key=value. It prints the processor time and the share of steps that moved.

#include <ctime>
#include <iostream>

#include <MUQ/Modeling/Distributions/Gaussian.h>
#include <MUQ/Modeling/Distributions/Density.h>
#include <MUQ/Modeling/LinearAlgebra/SliceOperator.h>
#include <MUQ/SamplingAlgorithms/CrankNicolsonProposal.h>
#include <MUQ/SamplingAlgorithms/DILIKernel.h>
#include <MUQ/SamplingAlgorithms/DRKernel.h>
#include <MUQ/SamplingAlgorithms/MHKernel.h>
#include <MUQ/SamplingAlgorithms/MarkovChain.h>
#include <MUQ/SamplingAlgorithms/SamplingProblem.h>
#include <MUQ/SamplingAlgorithms/SingleChainMCMC.h>

using namespace muq::Modeling;
using namespace muq::SamplingAlgorithms;
using Eigen::VectorXd;

extern "C" double log_density(int dim, const double *x);
extern "C" double observed(int dim, const double *x);
const int SEEN = 8;
const VectorXd PRECISIONS = VectorXd::LinSpaced(SEEN, 2, 0.25);

struct Target : ModPiece {
    double power;

    Target(int dim, double power)
        : ModPiece(Eigen::VectorXi::Constant(1, dim), Eigen::VectorXi::Ones(1)), power(power) {
        outputs.assign(1, VectorXd(1));
    }

    void EvaluateImpl(ref_vector<VectorXd> const &in) override {
        outputs[0](0) = power * log_density(in[0].get().size(), in[0].get().data());
    }

    void GradientImpl(unsigned, unsigned, ref_vector<VectorXd> const &in, VectorXd const &s) override {
        gradient = -power * s(0) * in[0].get();
    }
};

// The posterior for the likelihood `observed` and the prior N(0, I).
struct Field : Target {
    Field(int dim) : Target(dim, 1) {}

    void EvaluateImpl(ref_vector<VectorXd> const &in) override {
        Target::EvaluateImpl(in);
        outputs[0](0) += observed(in[0].get().size(), in[0].get().data());
    }

    void GradientImpl(unsigned, unsigned, ref_vector<VectorXd> const &in, VectorXd const &s) override {
        Target::GradientImpl(0, 0, in, s);
        gradient.head(SEEN).array() += s(0) * PRECISIONS.array() * (1 - in[0].get().head(SEEN).array());
    }
};

int main(int count, char **arguments) {
    int dim = std::stoi(arguments[1]);
    boost::property_tree::ptree options;
    for (int at = 3; at < count; at++) {
        std::string option = arguments[at];
        options.put(option.substr(0, option.find('=')), option.substr(option.find('=') + 1));
    }
    auto target = options.count("Field") ? std::make_shared<Field>(dim) : std::make_shared<Target>(dim, std::stod(arguments[2]));
    auto problem = std::make_shared<SamplingProblem>(target);
    auto prior = std::make_shared<Gaussian>(VectorXd::Zero(dim).eval());
    std::shared_ptr<TransitionKernel> kernel;
    if (options.count("LIS Block")) {
        auto noise = std::make_shared<Gaussian>(VectorXd::Ones(SEEN).eval(), PRECISIONS.cwiseInverse().eval())->AsDensity();
        auto forward = std::make_shared<SliceOperator>(dim, 0, SEEN, 1);
        Eigen::MatrixXd vectors = Eigen::MatrixXd::Identity(dim, SEEN);
        kernel = std::make_shared<DILIKernel>(options, problem, prior, noise, forward, PRECISIONS, vectors);
    } else if (options.count("Beta")) {
        auto proposal = std::make_shared<CrankNicolsonProposal>(options, problem, prior);
        kernel = std::make_shared<MHKernel>(options, problem, proposal);
    } else if (options.count("NumStages")) {
        kernel = std::make_shared<DRKernel>(options, problem);
    } else {
        kernel = std::make_shared<MHKernel>(options, problem);
    }
    SingleChainMCMC sampler(options, std::vector{kernel});
    VectorXd start = VectorXd::Constant(dim, 1.0);

    std::clock_t began = std::clock();
    auto chain = sampler.Run(start);
    double seconds = double(std::clock() - began) / CLOCKS_PER_SEC;

    Eigen::RowVectorXd first = chain->AsMatrix().row(0);
    auto moves = first.head(first.size() - 1).array() != first.tail(first.size() - 1).array();
    std::cout << seconds << " " << double(moves.count()) / moves.size() << "\n";
}
