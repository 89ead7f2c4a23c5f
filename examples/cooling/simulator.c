/* A cup that cools by convection and radiation. It knows nothing of pullback.
 *
 * It reads the coefficient of convection and the room's temperature from stdin, and prints the
 * cup's temperature every five minutes. The observations were made with 0.02 and 21, plus noise.
 */
#include <stdio.h>

static const double radiation = 0.008;
static double convection, room;

static double emission(double celsius) {
    double hectokelvin = (celsius + 273.15) / 100;
    return hectokelvin * hectokelvin * hectokelvin * hectokelvin;
}

static double slope(double cup) {
    return -convection * (cup - room) - radiation * (emission(cup) - emission(room));
}

int main(void) {
    if (scanf("%lf %lf", &convection, &room) != 2) {
        fprintf(stderr, "expected two numbers: convection and room\n");
        return 1;
    }
    double cup = 90;
    for (int minute = 1; minute <= 60; minute++) {
        cup += slope(cup + slope(cup) / 2); /* the midpoint rule */
        if (minute % 5 == 0) printf("%.17g\n", cup);
    }
    return 0;
}
