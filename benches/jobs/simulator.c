/* Reads any number of parameters, and prints as many outputs as its argument says. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    double x, phase = 0;
    while (scanf("%lf", &x) == 1) phase = 0.5 * phase + x;
    for (int at = 0; count > 1 && at < atoi(arguments[1]); at++) printf("%.17g\n", sin(at + phase));
    return 0;
}
