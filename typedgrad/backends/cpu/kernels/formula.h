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

/* These three are exact at whole powers of their base. */
INLINE f32 tg_exp2_f32(f32 x) {
  const f32 near = choose(x < -160, -160, choose(x > 130, 130, x));
  const f32 whole = choose(x == x, __builtin_rintf(near), 0);
  const i32 n = (i32)whole;
  return tg_exp_f32((near - whole) * 0.693147182f) * POWER_OF_TWO(n >> 1) *
         POWER_OF_TWO(n - (n >> 1));
}

INLINE f32 tg_log2_f32(f32 x) {
  f32 exponent;
  const f32 rest = tg_log_rest_f32(x, &exponent);
  return MAD(rest, 1.44269504f, exponent);
}

INLINE f32 tg_log10_f32(f32 x) {
  f32 exponent;
  const f32 rest = tg_log_rest_f32(x, &exponent);
  return exponent * 0.30102999566398120 + rest * 0.43429448190325182;
}

/* From the angle within an eighth of a turn, which has a tangent from 0 to 1. */
INLINE f32 tg_arctan2_f32(f32 y, f32 x) {
  const f32 up = MAGNITUDE(y), along = MAGNITUDE(x);
  const f32 ratio = choose(up > along, along, up) / choose(up > along, up, along);
  const f32 t = choose(up == along, choose(up == 0, 0, 1), ratio), square = t * t;
  const f32 curve = HORNER(square, -0.0017936092f, 0.010914553f, -0.031177754f, 0.057957508f,
                           -0.08403446f, 0.10952184f, -0.14264241f, 0.19998549f, -0.333333f);
  const f32 eighth = MAD(curve * square, t, t);
  const f32 quarter = choose(up > along, 1.57079637f - eighth, eighth);
  return WITH_SIGN_OF(y, choose(BITS(x) < 0, 3.14159274f - quarter, quarter));
}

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
#define tg_exp2_f64 __builtin_exp2
#define tg_log2_f64 __builtin_log2
#define tg_log10_f64 __builtin_log10
#define tg_arctan2_f64 __builtin_atan2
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
