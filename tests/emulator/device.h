// What a CUDA compiler provides, so that a host compiler can build the generated source unmodified.
#include <cuda_runtime.h>
#include <math.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __noinline__
#define __noinline__
using std::min;
static uint3 threadIdx, blockIdx;

template <class To, class From> To same_bits(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}
#define __uint_as_float(x) same_bits<float, uint32_t>(x)
#define __float_as_uint(x) same_bits<uint32_t, float>(x)
#define __longlong_as_double(x) same_bits<double, uint64_t>(x)
#define __double_as_longlong(x) same_bits<int64_t, double>(x)
#define atomicAdd(place, value) (*(place) += (value))
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))

// glibc's versions of these are less accurate than NVIDIA documents its own to be.
#include <cuda_fp16.h>
#define cbrt(x) double(cbrtl(x))
#define tanh(x) double(tanhl(x))
#define tanhf(x) float(tanhl(x))
#define log10f(x) float(log10l(x))

template <class... Parameter, size_t... i>
void call(void (*kernel)(Parameter...), const int64_t* words, std::index_sequence<i...>) {
  kernel((Parameter)words[i]...);
}

template <class... Parameter>
int run(void (*kernel)(Parameter...), const int64_t* words, size_t size, unsigned blocks, unsigned threads, int reverse) {
  if (size != 8 * sizeof...(Parameter)) return 1;
  for (uint64_t total = uint64_t(blocks) * threads, n = 0; n < total; ++n) {
    uint64_t thread = reverse ? total - 1 - n : n;
    blockIdx.x = thread / threads;
    threadIdx.x = thread % threads;
    call(kernel, words, std::index_sequence_for<Parameter...>());
  }
  return 0;
}

#define EMULATE(kernel)                                                                                      \
  extern "C" int run_##kernel(const int64_t* words, size_t size, unsigned blocks, unsigned threads, int reverse) { \
    return run(kernel, words, size, blocks, threads, reverse);                                                \
  }
