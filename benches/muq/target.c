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

/* The log-likelihood of a field whose first 8 numbers are seen to be 1, with precisions from 2 to 1/4. */

double observed(int dim, const double *x) {
    double sum = 0;
    for (int i = 0; i < 8; i++) sum += (2 - 0.25 * i) * (x[i] - 1) * (x[i] - 1);
    return -0.5 * sum;
}

double observed_with_gradient(int dim, const double *x, double *gradient) {
    for (int i = 0; i < dim; i++) gradient[i] = 0;
    for (int i = 0; i < 8; i++) gradient[i] = (2 - 0.25 * i) * (1 - x[i]);
    return observed(dim, x);
}
