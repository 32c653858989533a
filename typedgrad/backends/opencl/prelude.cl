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
#define ENTRY __kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) WIDE_VECTORS void
#define GLOBAL __global
#define SHARED __local
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define GROUP_IN_PIECE ((i64)get_group_id(0))
#define GROUPS ((i64)get_num_groups(0))
#define LANE (LANES == 1 ? 0 : (i64)get_local_id(0))

#define UNARY(R, ours, theirs) \
  BUILT_IN(R theirs(R)) TG_INLINE R tg_##ours##_##R(R a) { return theirs(a); }
#define BINARY(R, ours, theirs) \
  BUILT_IN(R theirs(R, R)) TG_INLINE R tg_##ours##_##R(R a, R b) { return theirs(a, b); }
#define EXPONENTIALS(R)                                            \
  UNARY(R, exp, exp) UNARY(R, expm1, expm1) UNARY(R, log, log)     \
  UNARY(R, log1p, log1p) UNARY(R, tanh, tanh) UNARY(R, erf, erf)
#define FUNCTIONS(R)                                                                \
  UNARY(R, abs, fabs) UNARY(R, sqrt, sqrt) UNARY(R, sin, sin) UNARY(R, cos, cos)    \
  UNARY(R, tan, tan) UNARY(R, floor, floor) UNARY(R, ceil, ceil) UNARY(R, rint, rint) \
  UNARY(R, exp2, exp2) UNARY(R, log2, log2) UNARY(R, log10, log10)                  \
  BINARY(R, pow, pow) BINARY(R, fmod, fmod) BINARY(R, arctan2, atan2)               \
  TG_INLINE R tg_power_##R(R a, R b) { return b == 2 ? a * a : tg_pow_##R(a, b); }

FUNCTIONS(f32)
#ifdef TG_HAS_F64
FUNCTIONS(f64)
EXPONENTIALS(f64)
#endif

#if LANES == 1 && __clang_major__ >= 12 && !defined(__APPLE__)

/* Hints for a CPU's loops: that no iteration reads what another writes, or to leave it as it is. */
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety) interleave_count(1)")
#define ONE_BY_ONE _Pragma("clang loop vectorize(disable) unroll(disable)")
#if __has_attribute(min_vector_width) /* Without it, LLVM splits each AVX-512 vector in two. */
#define WIDE_VECTORS __attribute__((min_vector_width(512)))
#else
#define WIDE_VECTORS
#endif

/* The driver's exp and its kin do not vectorise, and those of the CPU backend do. */
typedef f32 Real;
typedef i32 Bits;
typedef unsigned Unsigned;
#define INLINE TG_INLINE
#define NAMED(name) tg_##name##_f32
#define MAD(a, b, c) ((a) * (b) + (c))
#define PICK(condition, a, b) ((condition) ? (a) : (b))
#define EVERY(number) ((f32)(number))
#define TO_REAL EVERY
#define BITS(x) __builtin_astype((f32)(x), i32)
#define REAL(x) __builtin_astype((i32)(x), f32)
#define UNROLLED _Pragma("unroll")
#define half half_of /* A keyword here, and a variable there. */
#include "approximate.h"
#undef half

#else

#define INDEPENDENT
#define ONE_BY_ONE
#define WIDE_VECTORS
EXPONENTIALS(f32)

#endif
