/* Written by tvmop. Link with the kernels-*.so file for the CPU's instruction set.

   Each function computes n elements of packed arrays, on the calling thread. An output that is NULL is skipped.
   NAME_backward takes the gradient of each result and then the arguments. It gives the gradient of each argument that
   has one, for each element, and then the results. */
#ifndef TVMOP_52294809_H
#define TVMOP_52294809_H
#include <stdbool.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {
#endif

/* scale * x * * power. */
void tvmop_monomial_4f93c9b617efacafda40(const int64_t *operands, int64_t rows, int64_t columns, int64_t wanted);
static inline void tvmop_monomial_2_float64(int64_t n, const double *in_x, const double *in_scale, double *out_0) {
  const int64_t operands[] = {(intptr_t)in_x, 0, 8, (intptr_t)in_scale, 0, 8, (intptr_t)out_0, 0, 8};
  const int64_t wanted = (int64_t)(out_0 != 0) << 0;
  if (wanted) tvmop_monomial_4f93c9b617efacafda40(operands, 1, n, wanted);
}

/* scale * x * * power. */
void tvmop_monomial_029bc5ac190bd7836c1b(const int64_t *operands, int64_t rows, int64_t columns, int64_t wanted);
static inline void tvmop_monomial_3_float64(int64_t n, const double *in_x, const double *in_scale, double *out_0) {
  const int64_t operands[] = {(intptr_t)in_x, 0, 8, (intptr_t)in_scale, 0, 8, (intptr_t)out_0, 0, 8};
  const int64_t wanted = (int64_t)(out_0 != 0) << 0;
  if (wanted) tvmop_monomial_029bc5ac190bd7836c1b(operands, 1, n, wanted);
}

/* The gradients of monomial for each element, before they are summed over broadcast axes. */
void tvmop_monomial_backward_6d2f36f6558f2f02f2f9(const int64_t *operands, int64_t rows, int64_t columns, int64_t wanted);
static inline void tvmop_monomial_backward_2_float64(int64_t n, const double *in_grad, const double *in_x, const double *in_scale, double *out_0, double *out_1, double *out_2) {
  const int64_t operands[] = {(intptr_t)in_grad, 0, 8, (intptr_t)in_x, 0, 8, (intptr_t)in_scale, 0, 8, (intptr_t)out_0, 0, 8, (intptr_t)out_1, 0, 8, (intptr_t)out_2, 0, 8};
  const int64_t wanted = (int64_t)(out_0 != 0) << 0 | (int64_t)(out_1 != 0) << 1 | (int64_t)(out_2 != 0) << 2;
  if (wanted) tvmop_monomial_backward_6d2f36f6558f2f02f2f9(operands, 1, n, wanted);
}

/* The gradients of monomial for each element, before they are summed over broadcast axes. */
void tvmop_monomial_backward_db64dfada9c66fe17303(const int64_t *operands, int64_t rows, int64_t columns, int64_t wanted);
static inline void tvmop_monomial_backward_3_float64(int64_t n, const double *in_grad, const double *in_x, const double *in_scale, double *out_0, double *out_1, double *out_2) {
  const int64_t operands[] = {(intptr_t)in_grad, 0, 8, (intptr_t)in_x, 0, 8, (intptr_t)in_scale, 0, 8, (intptr_t)out_0, 0, 8, (intptr_t)out_1, 0, 8, (intptr_t)out_2, 0, 8};
  const int64_t wanted = (int64_t)(out_0 != 0) << 0 | (int64_t)(out_1 != 0) << 1 | (int64_t)(out_2 != 0) << 2;
  if (wanted) tvmop_monomial_backward_db64dfada9c66fe17303(operands, 1, n, wanted);
}

/* The gradients of monomial_backward for each element, before they are summed over broadcast axes. */
void tvmop_monomial_backward_backward_5a4cda51702b14a18a5e(const int64_t *operands, int64_t rows, int64_t columns, int64_t wanted);
static inline void tvmop_monomial_backward_backward_2_float64(int64_t n, const double *in_grad0, const double *in_grad1, const double *in_grad, const double *in_x, const double *in_scale, double *out_0, double *out_1, double *out_2, double *out_3, double *out_4) {
  const int64_t operands[] = {(intptr_t)in_grad0, 0, 8, (intptr_t)in_grad1, 0, 8, (intptr_t)in_grad, 0, 8, (intptr_t)in_x, 0, 8, (intptr_t)in_scale, 0, 8, (intptr_t)out_0, 0, 8, (intptr_t)out_1, 0, 8, (intptr_t)out_2, 0, 8, (intptr_t)out_3, 0, 8, (intptr_t)out_4, 0, 8};
  const int64_t wanted = (int64_t)(out_0 != 0) << 0 | (int64_t)(out_1 != 0) << 1 | (int64_t)(out_2 != 0) << 2 | (int64_t)(out_3 != 0) << 3 | (int64_t)(out_4 != 0) << 4;
  if (wanted) tvmop_monomial_backward_backward_5a4cda51702b14a18a5e(operands, 1, n, wanted);
}

/* The gradients of monomial_backward for each element, before they are summed over broadcast axes. */
void tvmop_monomial_backward_backward_8b3e6c4062d5dfe6c3de(const int64_t *operands, int64_t rows, int64_t columns, int64_t wanted);
static inline void tvmop_monomial_backward_backward_3_float64(int64_t n, const double *in_grad0, const double *in_grad1, const double *in_grad, const double *in_x, const double *in_scale, double *out_0, double *out_1, double *out_2, double *out_3, double *out_4) {
  const int64_t operands[] = {(intptr_t)in_grad0, 0, 8, (intptr_t)in_grad1, 0, 8, (intptr_t)in_grad, 0, 8, (intptr_t)in_x, 0, 8, (intptr_t)in_scale, 0, 8, (intptr_t)out_0, 0, 8, (intptr_t)out_1, 0, 8, (intptr_t)out_2, 0, 8, (intptr_t)out_3, 0, 8, (intptr_t)out_4, 0, 8};
  const int64_t wanted = (int64_t)(out_0 != 0) << 0 | (int64_t)(out_1 != 0) << 1 | (int64_t)(out_2 != 0) << 2 | (int64_t)(out_3 != 0) << 3 | (int64_t)(out_4 != 0) << 4;
  if (wanted) tvmop_monomial_backward_backward_8b3e6c4062d5dfe6c3de(operands, 1, n, wanted);
}

#ifdef __cplusplus
}
#endif
#endif
