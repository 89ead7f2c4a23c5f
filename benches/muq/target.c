/* The compiled target of both samplers: the log density of N(0, I). */

double log_density(int dim, const double *x) {
    double sum = 0;
    for (int i = 0; i < dim; i++) sum += x[i] * x[i];
    return -0.5 * sum;
}

double with_gradient(int dim, const double *x, double *gradient) {
    for (int i = 0; i < dim; i++) gradient[i] = -x[i];
    return log_density(dim, x);
}
