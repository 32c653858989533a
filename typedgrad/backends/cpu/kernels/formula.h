/* The prelude of an elementwise loop: what primitives.h asks for, in forms that vectorise. */
#include "base.h"

#define TG_INLINE INLINE
#define TG_INFINITY INFINITY
#define TG_NAN NAN
#define TG_HAS_F64

typedef f32 Real;
typedef i32 Bits;
typedef u32 Unsigned;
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

/* |a| ** b, as 2 ** (b * log2|a|). In f64, since b magnifies the error of the logarithm. */
INLINE f32 size_of_power(f32 a, f32 b) {
  const f32 size = MAGNITUDE(a), normal = size * choose(size < 0x1p-126f, 0x1p23f, 1);
  const i32 n = (BITS(normal) - 0x3f3504f3) >> 23; /* Leaves a factor within sqrt(2) of 1. */
  const f64 factor = REAL(BITS(normal) - n * (1 << 23)), s = (factor - 1) / (factor + 1);
  const f32 edge = choose(size == 0, -INFINITY, size);
  const f32 exponent = choose((size > 0) & (size < INFINITY), n - 23 * (size < 0x1p-126f), edge);
  f64 odd = 1.0 / 13, series = 1.0 / 362880;
  UNROLLED for (int k = 11; k > 0; k -= 2) odd = odd * (s * s) + 1.0 / k;
  const f64 t = b * (exponent + odd * s * 2.8853900817779268); /* That is 2 / log(2). */
  const f32 rough = t, whole = choose(MAGNITUDE(rough) < 160, __builtin_rintf(rough), 0);
  const f64 r = (t - whole) * 0.69314718055994531;
  UNROLLED for (int k = 8, factorial = 40320; k >= 0; factorial /= k + !k, k--)
    series = series * r + 1.0 / factorial;
  const i32 m = (i32)whole;
  const f32 y = (f32)series * POWER_OF_TWO(m >> 1) * POWER_OF_TWO(m - (m >> 1));
  return choose(size == 1, 1, choose(rough >= 160, INFINITY, choose(rough <= -160, 0, y)));
}

INLINE f32 any_power(f32 a, f32 b) {
  const i32 is_whole = __builtin_rintf(b) == b, is_even = __builtin_rintf(b / 2) * 2 == b;
  const f32 size = size_of_power(a, b), y = choose(is_whole & !is_even, WITH_SIGN_OF(a, size), size);
  return choose(b == 0, 1, choose((a < 0) & (a > -INFINITY) & !is_whole, NAN, y));
}

/* A formula's constant exponent leaves one of these to compile. */
INLINE f32 tg_power_f32(f32 a, f32 b) {
  return choose(b == 2, a * a, choose(b == 1, a, choose(b == 3, a * a * a, any_power(a, b))));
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
