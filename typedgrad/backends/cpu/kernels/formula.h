/* The prelude of an elementwise loop: what primitives.h asks for, in forms that vectorise. */
#include "base.h"

#define TG_INLINE INLINE
#define TG_INFINITY INFINITY
#define TG_NAN NAN
#define TG_HAS_F64

typedef f32 Real;
typedef i32 Bits;
#define NAMED(name) tg_##name##_f32
#define PICK(condition, a, b) choose(condition, a, b)
#define EVERY(number) ((f32)(number))
#define BITS(x) ((union { f32 real; i32 bits; }){.real = (x)}.bits)
#define REAL(x) ((union { f32 real; i32 bits; }){.bits = (x)}.real)
#define TO_REAL(integer) ((f32)(integer))
#if defined __FMA__ || defined __aarch64__
#define MAD __builtin_fmaf
#else
#define MAD(a, b, c) ((a) * (b) + (c))
#endif

/* By masks: given branches, gcc threads jumps through the arithmetic and cannot vectorise it. */
INLINE f32 choose(i32 condition, f32 a, f32 b) {
  return REAL((BITS(a) & -condition) | (BITS(b) & (condition - 1)));
}

#include "approximate.h"

#define tg_abs_f32 __builtin_fabsf
#define tg_sqrt_f32 __builtin_sqrtf
#define tg_sin_f32 __builtin_sinf
#define tg_cos_f32 __builtin_cosf
#define tg_tan_f32 __builtin_tanf
#define tg_floor_f32 __builtin_floorf
#define tg_ceil_f32 __builtin_ceilf
#define tg_rint_f32 __builtin_rintf
#define tg_fmod_f32 __builtin_fmodf

/* The exponent is mostly a scalar, so the compiler takes these tests out of the loop. */
INLINE f32 tg_power_f32(f32 a, f32 b) {
  return b == 2 ? a * a : b == 1 ? a : b == 3 ? a * a * a : __builtin_powf(a, b);
}

#define tg_abs_f64 __builtin_fabs
#define tg_exp_f64 __builtin_exp
#define tg_expm1_f64 __builtin_expm1
#define tg_log_f64 __builtin_log
#define tg_log1p_f64 __builtin_log1p
#define tg_sqrt_f64 __builtin_sqrt
#define tg_sin_f64 __builtin_sin
#define tg_cos_f64 __builtin_cos
#define tg_tan_f64 __builtin_tan
#define tg_tanh_f64 __builtin_tanh
#define tg_erf_f64 __builtin_erf
#define tg_floor_f64 __builtin_floor
#define tg_ceil_f64 __builtin_ceil
#define tg_rint_f64 __builtin_rint
#define tg_fmod_f64 __builtin_fmod
#define tg_power_f64 __builtin_pow
