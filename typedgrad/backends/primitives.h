/* The primitives of formulas that C, OpenCL C and CUDA share.
 *
 * A backend's prelude comes first, and defines:
 *   the types f32 f64 i32 i64 u8 bool_ (one byte) and u64;
 *   TG_INLINE, TG_INFINITY, TG_NAN, and TG_HAS_F64 where the device has doubles;
 *   tg_NAME_f32 and tg_NAME_f64 for abs exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan tanh
 *   erf floor ceil rint, and for power, fmod and arctan2, which take two arguments.
 */

/* Chooses between two f32. A prelude may have a form with no branch, for a compiler to vectorise. */
#ifndef PICK
#define PICK(condition, a, b) ((condition) ? (a) : (b))
#endif

/* A NaN on either side wins, as in NumPy. */
#define TG_ORDERED(T)                                                        \
  TG_INLINE T tg_maximum_##T(T a, T b) { return ((a > b) | (a != a)) ? a : b; } \
  TG_INLINE T tg_minimum_##T(T a, T b) { return ((a < b) | (a != a)) ? a : b; }

#define TG_FLOAT(T)                                                          \
  TG_ORDERED(T)                                                              \
  /* The sign follows the divisor, as in Python. */                          \
  TG_INLINE T tg_remainder_##T(T a, T b) {                                   \
    T rest = tg_fmod_##T(a, b);                                              \
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;             \
  }                                                                          \
  TG_INLINE T tg_floor_divide_##T(T a, T b) {                                \
    if (b == 0) return a / b;                                                \
    T rest = tg_fmod_##T(a, b);                                              \
    return tg_rint_##T((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)); \
  }                                                                          \
  /* C leaves the cast of a NaN or of a huge value undefined. */             \
  TG_INLINE i64 tg_truncate_##T(T a) {                                       \
    return (i64)(tg_abs_##T(a) < 9223372036854775808.0f ? a : 0);            \
  }

/* Dividing by 0, or the least integer by -1, would kill the process. */
#define TG_INTEGER(T)                                                        \
  TG_ORDERED(T)                                                              \
  TG_INLINE T tg_abs_##T(T a) { return (i64)a < 0 ? (T)(0 - (u64)a) : a; }   \
  TG_INLINE T tg_remainder_##T(T a, T b) {                                   \
    if (b == 0 || (i64)b == -1) return 0;                                    \
    T rest = a % b;                                                          \
    return rest != 0 && ((i64)rest < 0) != ((i64)b < 0) ? rest + b : rest;   \
  }                                                                          \
  TG_INLINE T tg_floor_divide_##T(T a, T b) {                                \
    if (b == 0) return 0;                                                    \
    if ((i64)b == -1) return (T)(0 - (u64)a);                                \
    return a / b - (a % b != 0 && ((i64)a < 0) != ((i64)b < 0));             \
  }                                                                          \
  /* C leaves a count outside the width undefined. Here it shifts all bits out. */ \
  TG_INLINE T tg_left_shift_##T(T a, T b) {                                  \
    return (u64)b < 8 * sizeof(T) ? (T)((u64)a << b) : 0;                    \
  }                                                                          \
  TG_INLINE T tg_right_shift_##T(T a, T b) {                                 \
    return (T)((i64)a >> ((u64)b < 63 ? b : 63));                            \
  }                                                                          \
  TG_INLINE T tg_power_##T(T a, T b) {                                       \
    if ((i64)b < 0) return a == 1 ? 1 : (i64)a == -1 ? (b & 1 ? a : 1) : 0;  \
    u64 result = 1;                                                          \
    for (u64 base = (u64)a, left = (u64)b; left; left >>= 1, base *= base)   \
      if (left & 1) result *= base;                                          \
    return (T)result;                                                        \
  }

TG_FLOAT(f32)
#ifdef TG_HAS_F64
TG_FLOAT(f64)
#endif
TG_INTEGER(i32)
TG_INTEGER(i64)
TG_INTEGER(u8)
TG_ORDERED(bool_)
