/* What the shared kernels need of CUDA. NVRTC compiles it without any header. */

typedef float f32;
typedef double f64;
typedef int i32;
typedef long long i64;
typedef unsigned char u8, bool_;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define TG_INLINE static __device__ __forceinline__
#define TG_INFINITY __int_as_float(0x7f800000)
#define TG_NAN __int_as_float(0x7fc00000)
#define ENTRY extern "C" __global__ __launch_bounds__(LANES) void
#define GLOBAL
#define SHARED __shared__
#define BARRIER __syncthreads()
#define GROUP_IN_PIECE ((i64)blockIdx.x)
#define LANE ((i64)threadIdx.x)
#define INDEPENDENT
#define ONE_BY_ONE

#define UNARY(ours, theirs)                                        \
  TG_INLINE f32 tg_##ours##_f32(f32 a) { return theirs##f(a); }    \
  TG_INLINE f64 tg_##ours##_f64(f64 a) { return theirs(a); }
#define BINARY(ours, theirs)                                              \
  TG_INLINE f32 tg_##ours##_f32(f32 a, f32 b) { return theirs##f(a, b); } \
  TG_INLINE f64 tg_##ours##_f64(f64 a, f64 b) { return theirs(a, b); }

UNARY(abs, fabs) UNARY(exp, exp) UNARY(expm1, expm1) UNARY(log, log) UNARY(log1p, log1p)
UNARY(sqrt, sqrt) UNARY(sin, sin) UNARY(cos, cos) UNARY(tan, tan) UNARY(tanh, tanh)
UNARY(erf, erf) UNARY(floor, floor) UNARY(ceil, ceil) UNARY(rint, rint)
UNARY(exp2, exp2) UNARY(log2, log2) UNARY(log10, log10)
BINARY(power, pow) BINARY(fmod, fmod) BINARY(arctan2, atan2)
