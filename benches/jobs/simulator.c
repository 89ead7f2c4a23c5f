/* Reads up to 10,000 parameters, and prints them in turn until it has given as many outputs as its
 * argument says. */

#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    static double x[10000];
    int dim = 0;
    while (dim < 10000 && scanf("%lf", &x[dim]) == 1) dim++;
    if (count < 2 || dim == 0) return 1;
    for (int at = 0; at < atoi(arguments[1]); at++) printf("%.17g\n", x[at % dim]);
    return 0;
}
