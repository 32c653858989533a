// The part of CUDA that the kernels use, for a C++ compiler on the host.

struct Index { unsigned x; };
extern "C" Index threadIdx, blockIdx;
extern "C" void __syncthreads();

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // Blocks run one after another.

static inline float __int_as_float(int bits) {
  float value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// <cmath> would take longer to read than the kernel.
#define ONE(name) extern "C" float name##f(float); extern "C" double name(double);
#define TWO(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
ONE(fabs) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(sqrt) ONE(sin) ONE(cos) ONE(tan) ONE(tanh)
ONE(erf) ONE(floor) ONE(ceil) ONE(rint) ONE(exp2) ONE(log2) ONE(log10) TWO(pow) TWO(fmod) TWO(atan2)
#undef ONE
#undef TWO
