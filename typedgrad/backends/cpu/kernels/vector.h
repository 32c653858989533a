/* The processor's widest vector of floats: AVX-512, AVX, or 128 bits for NEON and the rest.
 *
 * Loads and stores take a pointer to f32, f16 or bf16, and widen or narrow as its type asks.
 */
#pragma once
#include "base.h"

#define EACH_OF_4(f, s, i) f(i, s), f(i + 1, s), f(i + 2, s), f(i + 3, s)
#define EACH_OF_8(f, s, i) EACH_OF_4(f, s, i), EACH_OF_4(f, s, i + 4)
#if defined __AVX512F__ || defined WIDEST /* Tests ask for that on any processor. */
#define LANES 16
#define EACH_LANE(f, s) EACH_OF_8(f, s, 0), EACH_OF_8(f, s, 8)
#elif defined __AVX__
#define LANES 8
#define EACH_LANE(f, s) EACH_OF_8(f, s, 0)
#else
#define LANES 4
#define EACH_LANE(f, s) EACH_OF_4(f, s, 0)
#endif

typedef f32 Vector __attribute__((vector_size(4 * LANES)));
typedef i32 Mask __attribute__((vector_size(4 * LANES)));
typedef f32 Unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define LANE_NUMBER(i, s) (i)
#define LANE_VALUE(i, s) (s)
#define LANE_NUMBERS ((Mask){EACH_LANE(LANE_NUMBER, 0)})
#ifdef __clang__
#define SHUFFLE(a, b, f, s) __builtin_shufflevector(a, b, EACH_LANE(f, s))
#else
#define SHUFFLE(a, b, f, s) __builtin_shuffle(a, b, (Mask){EACH_LANE(f, s)})
#endif

/* Runs `step(s)` for each power of two below LANES. */
#define EACH_DISTANCE(step) step(1) step(2) EACH_FAR_DISTANCE(step)
#if LANES == 16
#define EACH_FAR_DISTANCE(step) step(4) step(8)
#elif LANES == 8
#define EACH_FAR_DISTANCE(step) step(4)
#else
#define EACH_FAR_DISTANCE(step)
#endif

INLINE Vector splat(f32 x) { return (Vector){EACH_LANE(LANE_VALUE, x)}; }
INLINE Vector load_f32(const f32 *from) { return *(const Unaligned *)from; }
INLINE void store_f32(f32 *to, Vector x) { *(Unaligned *)to = x; }
INLINE Vector pick(Mask take, Vector a, Vector b) {
  return (Vector)((take & (Mask)a) | (~take & (Mask)b));
}
INLINE u32 lanes_set(Mask mask) {
#if LANES == 8
  return __builtin_ia32_movmskps256((Vector)mask);
#elif defined __AVX512DQ__
  return __builtin_ia32_cvtd2mask512(mask);
#else
  u32 bits = 0;
  UNROLLED for (int lane = 0; lane < LANES; lane++) bits |= mask[lane] & 1 << lane;
  return bits;
#endif
}
INLINE Mask first_lanes(i64 count) { return LANE_NUMBERS < (i32)min(count, LANES); }

/* The first `count` lanes, which may be more than there are. The others load as 0.
 * AddressSanitizer cannot see into masked moves, so it gets the plain form. */
#if defined __AVX512F__ && !defined SANITIZED
INLINE u16 lane_bits(i64 count) { return count >= LANES ? 0xffff : (1u << count) - 1; }
INLINE Vector load_some_f32(const f32 *from, i64 count) {
  return __builtin_ia32_loadups512_mask(from, splat(0), lane_bits(count));
}
INLINE void store_some_f32(f32 *to, Vector x, i64 count) {
  __builtin_ia32_storeups512_mask(to, x, lane_bits(count));
}
#else
#if LANES == 8 && !defined SANITIZED
INLINE Vector load_few(const f32 *from, i64 count) {
  return __builtin_ia32_maskloadps256((const Vector *)from, first_lanes(count));
}
/* In pieces, since AMD's processors take some twenty cycles for a masked store. */
INLINE void store_few(f32 *to, Vector x, i64 count) {
  const f32 *from = (const f32 *)&x;
  if (count >= 4) memcpy(to, from, 16), to += 4, from += 4;
  if (count & 2) memcpy(to, from, 8), to += 2, from += 2;
  if (count & 1) *to = *from;
}
#else
HELPER __attribute__((noinline)) Vector load_few(const f32 *from, i64 count) {
  Vector x = {0};
  for (i64 lane = 0; lane < count; lane++) x[lane] = from[lane];
  return x;
}
HELPER __attribute__((noinline)) void store_few(f32 *to, Vector x, i64 count) {
  for (i64 lane = 0; lane < count; lane++) to[lane] = x[lane];
}
#endif
INLINE Vector load_some_f32(const f32 *from, i64 count) {
  return __builtin_expect(count >= LANES, 1) ? load_f32(from) : load_few(from, count);
}
INLINE void store_some_f32(f32 *to, Vector x, i64 count) {
  if (__builtin_expect(count >= LANES, 1)) store_f32(to, x);
  else store_few(to, x, count);
}
#endif

#include "halves.h"

#define BY_TYPE(name, pointer) \
  _Generic(*(pointer), f32: name##_f32, f16: name##_f16, bf16: name##_bf16, u16: name##_u16)
#define load(from) BY_TYPE(load, from)(from)
#define store(to, x) BY_TYPE(store, to)(to, x)
#define load_some(from, count) BY_TYPE(load_some, from)(from, count)
#define store_some(to, x, count) BY_TYPE(store_some, to)(to, x, count)

/* From an array that may be absent. */
#define load_or(from, at, count, otherwise) \
  ((from) ? load_some((from) + (at), count) : splat(otherwise))

/* One value, of any type. Only halves are converted. */
#define get(from) _Generic(*(from), f16: get_f16(from), bf16: get_bf16(from), default: *(from))
#define UNLESS_HALF(to) _Generic(*(to), f16: (f32 *)(to), bf16: (f32 *)(to), default: (to))
#define put(to, x)                                     \
  _Generic(*(to), f16: put_f16(to, x), bf16: put_bf16(to, x), \
           default: (void)(*UNLESS_HALF(to) = (x)))

/* Steps `i` over `count` floats, of which `left` remain. */
#define EACH_VECTOR(i, left, count) \
  for (i64 i = 0, left = (count); left > 0; i += LANES, left -= LANES)

/* The two arrays may differ in type. */
#define copy_floats(to, from, count)                                                \
  ({                                                                                \
    const __auto_type to_ = (to);                                                   \
    const __auto_type from_ = (from);                                               \
    i64 i_ = 0, left_ = (count);                                                    \
    for (; left_ >= LANES; i_ += LANES, left_ -= LANES) store(to_ + i_, load(from_ + i_)); \
    if (left_ > 0) store_some(to_ + i_, load_some(from_ + i_, left_), left_);       \
  })

#define clear_floats(to, count)                                          \
  ({                                                                     \
    const __auto_type to_ = (to);                                        \
    EACH_VECTOR(i_, left_, count) store_some(to_ + i_, splat(0), left_); \
  })

INLINE void add_floats(f32 *to, const f32 *from, i64 count) {
  EACH_VECTOR(i, left, count)
    store_some(to + i, load_some(to + i, left) + load_some(from + i, left), left);
}

/* For the gradient of a row that is NaN: if it is all zeros, the loss does not depend on the row. */
HELPER int are_zeros(const Item *x, i64 count) {
  while (count && get(x + count - 1) == 0) count--;
  return !count;
}

#define OTHER_LANE(i, s) ((i) ^ (s))
INLINE f32 sum_lanes(Vector x) {
#define STEP(s) x += SHUFFLE(x, x, OTHER_LANE, s);
  EACH_DISTANCE(STEP)
#undef STEP
  return x[0];
}

/* The sum of `term` over EACH_VECTOR. It stays accurate however long the row is. */
#define SUM_OVER(i, left, count, term)                                                   \
  ({                                                                                     \
    f64 total = 0;                                                                       \
    for (i64 i = 0, left = (count); left > 0;) {                                         \
      Vector some = {0};                                                                 \
      for (int turn = 0; turn < 128 && left > 0; turn++, i += LANES, left -= LANES) {    \
        const Vector next = term;                                                        \
        some += __builtin_expect(left >= LANES, 1) ? next                                \
                                                   : pick(first_lanes(left), next, splat(0)); \
      }                                                                                  \
      total += sum_lanes(some);                                                          \
    }                                                                                    \
    total;                                                                               \
  })

INLINE Vector greater(Vector a, Vector b) { return pick(a > b, a, b); }

INLINE f32 max_lanes(Vector x) {
#define STEP(s) x = greater(x, SHUFFLE(x, x, OTHER_LANE, s));
  EACH_DISTANCE(STEP)
#undef STEP
  return x[0];
}

/* Skips NaN, which shows again when the maximum is subtracted. */
#define max_floats(from, count)                                                       \
  ({                                                                                  \
    __auto_type x_ = (from);                                                          \
    i64 count_ = (count);                                                             \
    Vector best = splat(-INFINITY), other = best;                                     \
    for (; count_ >= 2 * LANES; x_ += 2 * LANES, count_ -= 2 * LANES)                 \
      best = greater(load(x_), best), other = greater(load(x_ + LANES), other);       \
    EACH_VECTOR(i_, left_, count_)                                                    \
      best = greater(pick(first_lanes(left_), load_some(x_ + i_, left_), best), best); \
    max_lanes(greater(best, other));                                                  \
  })

/* Each step swaps the off-diagonal blocks of one size. */
#define UPPER_ROW(i, s) ((i) & (s) ? LANES + (i) - (s) : (i))
#define LOWER_ROW(i, s) ((i) & (s) ? LANES + (i) : (i) + (s))
INLINE void transpose(Vector rows[LANES]) {
#define STEP(s)                                       \
  UNROLLED for (int i = 0; i < LANES; i++) {          \
    if (i & s) continue;                              \
    const Vector a = rows[i], b = rows[i | s];        \
    rows[i] = SHUFFLE(a, b, UPPER_ROW, s);            \
    rows[i | s] = SHUFFLE(a, b, LOWER_ROW, s);        \
  }
  EACH_DISTANCE(STEP)
#undef STEP
}

/* Defines a function that sets to[r][c] = from[c][r], where `to` has `rows` and `columns`. */
#define DEFINE_TRANSPOSE(name, To, From)                                                        \
  HELPER void name(To *to, i64 to_row, const From *from, i64 from_row, i64 rows, i64 columns) { \
    if (rows < LANES && rows < columns) {                                                       \
      for (i64 r = 0; r < rows; r++)                                                            \
        for (i64 c = 0; c < columns; c++) put(to + r * to_row + c, get(from + c * from_row + r)); \
    } else if (columns < LANES) {                                                               \
      for (i64 c = 0; c < columns; c++)                                                         \
        for (i64 r = 0; r < rows; r++) put(to + r * to_row + c, get(from + c * from_row + r));  \
    } else { /* In squares, the last of which overlap their neighbours. */                      \
      for (i64 c = 0; c < columns; c += LANES)                                                  \
        for (i64 r = 0; r < rows; r += LANES) {                                                 \
          const i64 row = min(r, rows - LANES), column = min(c, columns - LANES);               \
          const From *source = from + column * from_row + row;                                  \
          To *target = to + row * to_row + column;                                              \
          Vector square[LANES];                                                                 \
          UNROLLED for (int i = 0; i < LANES; i++) square[i] = load(source + i * from_row);     \
          UNROLLED for (int i = LANES; i < 2 * LANES; i++)                                      \
            __builtin_prefetch(source + i * from_row, 0, 2);                                    \
          transpose(square);                                                                    \
          UNROLLED for (int i = 0; i < LANES; i++) store(target + i * to_row, square[i]);       \
        }                                                                                       \
    }                                                                                           \
  }

DEFINE_TRANSPOSE(transpose_items, f32, Item)

typedef Vector Real;
typedef Mask Bits;
typedef u32 Unsigned __attribute__((vector_size(4 * LANES)));
#define NAMED(name) vector_##name
#define MAD(a, b, c) ((a) * (b) + (c))
#define PICK pick
#define EVERY splat
#define BITS(x) ((Mask)(x))
#define REAL(x) ((Vector)(x))
#define TO_REAL(integer) __builtin_convertvector(integer, Vector)
#include "approximate.h"

INLINE Vector vector_sigmoid(Vector x) { return 1.0f / (1.0f + vector_exp(-x)); }

/* exp(x) for x <= 0, but 0 below 1e-30: denormals would slow every product that reads them. */
INLINE Vector vector_odds(Vector x) {
  Mask n;
  const Vector rest = vector_exp_rest(x, &n), scale = pick(x < -70.0f, splat(0), POWER_OF_TWO(n));
  return pick(x < -70.0f, splat(0), rest * scale + scale);
}
