/* What the shared kernels need of OpenCL C. */

#ifdef TG_HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
typedef float f32;
typedef int i32;
typedef long i64;
typedef unsigned char u8, bool_;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;

/* Where the build skips the driver's own header (see programs.py), this declares what is used. */
#ifdef TG_OWN_DECLARATIONS
#define BUILT_IN(declaration) __attribute__((overloadable)) declaration;
BUILT_IN(size_t get_local_id(u32))
BUILT_IN(size_t get_group_id(u32))
BUILT_IN(size_t get_num_groups(u32))
BUILT_IN(__attribute__((convergent)) void barrier(u32))
#else
#define BUILT_IN(declaration)
#endif

#define TG_INLINE static inline __attribute__((always_inline))
#define TG_INFINITY INFINITY
#define TG_NAN NAN
#define ENTRY __kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) void
#define GLOBAL __global
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GROUP ((i64)get_group_id(0))
#define GROUPS ((i64)get_num_groups(0))
#define LANE (LANES == 1 ? 0 : (i64)get_local_id(0))

/* Hints for a CPU's loops: that no iteration reads what another writes, or not to vectorise. */
#if LANES == 1 && defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety) interleave(disable) unroll(disable)")
#define ONE_BY_ONE _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define INDEPENDENT
#define ONE_BY_ONE
#endif

/* The suffix is pasted to a prefix at once, since PoCL makes macros of the functions' names. */
#define UNARY(R, ours, theirs) \
  BUILT_IN(R theirs(R)) TG_INLINE R tg_##ours##_##R(R a) { return theirs(a); }
#define BINARY(R, ours, theirs) \
  BUILT_IN(R theirs(R, R)) TG_INLINE R tg_##ours##_##R(R a, R b) { return theirs(a, b); }
#define FUNCTIONS(R)                                                                       \
  UNARY(R, abs, fabs) UNARY(R, exp, exp) UNARY(R, expm1, expm1) UNARY(R, log, log)         \
  UNARY(R, log1p, log1p) UNARY(R, sqrt, sqrt) UNARY(R, sin, sin) UNARY(R, cos, cos)        \
  UNARY(R, tan, tan) UNARY(R, tanh, tanh) UNARY(R, erf, erf) UNARY(R, floor, floor)        \
  UNARY(R, ceil, ceil) UNARY(R, rint, rint) BINARY(R, power, pow) BINARY(R, fmod, fmod)

FUNCTIONS(f32)
#ifdef TG_HAS_F64
FUNCTIONS(f64)
#endif
