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
#define tg_tan_f32 __builtin_tanf
#define tg_floor_f32 __builtin_floorf
#define tg_ceil_f32 __builtin_ceilf
#define tg_rint_f32 __builtin_rintf
#define tg_fmod_f32 __builtin_fmodf

/* x / pi, less an even number. Each part of 1 / pi multiplies exactly, so no f32 loses digits. */
INLINE f64 half_turns(f32 x) {
  const f64 parts[] = {0x1.45f306dp-2,   0x1.9391054p-31, 0x1.4fe13abp-60, 0x1.d1f534dp-89,
                       0x1.b81b6c5p-118, 0x1.5993c4p-149, 0x1.c820ff2p-176};
  f64 total = 0;
  UNROLLED for (int i = 0; i < 7; i++) {
    const f64 turns = x * (parts[i] / 2);
    total += i < 5 ? turns - __builtin_rint(turns) : turns;
  }
  return 2 * total;
}

/* sin(pi * (t + shift)). */
INLINE f32 wave(f64 t, f64 shift) {
  const f64 whole = __builtin_rint(t + shift), r = t - (whole - shift), square = r * r;
  const f64 sign = 1 - 4 * __builtin_fabs(whole / 2 - __builtin_rint(whole / 2));
  const f64 high = (0.0776552354 * square - 0.5982943652) * square + 2.5500791582;
  return sign * r * ((high * square - 5.1677102901) * square + 3.1415926459);
}

INLINE f32 tg_sin_f32(f32 x) { return choose(x == 0, x, wave(half_turns(x), 0)); }
INLINE f32 tg_cos_f32(f32 x) { return wave(half_turns(x), 0.5); }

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
