/* A log-likelihood in which each variable bends towards its neighbour. It costs O(dim). */

double plain(int dim, const double *x) {
    double sum = 0;
    for (int i = 1; i < dim; i++) {
        double gap = x[i] - 0.3 * x[i - 1] * x[i - 1];
        sum += gap * gap;
    }
    return -2 * sum / dim;
}

double with_gradient(int dim, const double *x, double *gradient) {
    gradient[0] = 0;
    for (int i = 1; i < dim; i++) {
        double pull = 4 * (x[i] - 0.3 * x[i - 1] * x[i - 1]) / dim;
        gradient[i] = -pull;
        gradient[i - 1] += 0.6 * x[i - 1] * pull;
    }
    return plain(dim, x);
}
