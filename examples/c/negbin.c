/* tvmop build examples/negbin_ops.py -o out/negbin
   cc examples/c/negbin.c -I out/negbin out/negbin/kernels-*.so -o out/program && out/program */
#include <stdio.h>

#include "tvmop.h"

int main(void) {
  const double k[] = {0, 3, 7}, r[] = {2.5, 2.5, 4}, p[] = {0.3, 0.3, 0.6}, grad[] = {1, 1, 1};
  double value[3], dr[3], dp[3];

  tvmop_negbin_float64(3, k, r, p, value);
  tvmop_negbin_backward_float64(3, grad, k, r, p, NULL, dr, dp, NULL); /* no dk, and not the value again */

  for (int i = 0; i < 3; i++) printf("%.17g %.17g %.17g\n", value[i], dr[i], dp[i]);
  return 0;
}
