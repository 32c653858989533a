/* The processor's widest vector of floats: AVX-512, AVX, or 128 bits for NEON and the rest. */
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
INLINE Vector load(const f32 *from) { return *(const Unaligned *)from; }
INLINE void store(f32 *to, Vector x) { *(Unaligned *)to = x; }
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
INLINE Vector load_some(const f32 *from, i64 count) {
  return __builtin_ia32_loadups512_mask(from, splat(0), lane_bits(count));
}
INLINE void store_some(f32 *to, Vector x, i64 count) {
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
INLINE Vector load_some(const f32 *from, i64 count) {
  return __builtin_expect(count >= LANES, 1) ? load(from) : load_few(from, count);
}
INLINE void store_some(f32 *to, Vector x, i64 count) {
  if (__builtin_expect(count >= LANES, 1)) store(to, x);
  else store_few(to, x, count);
}
#endif

/* From an array that may be absent. */
INLINE Vector load_or(const f32 *from, i64 at, i64 count, f32 otherwise) {
  return from ? load_some(from + at, count) : splat(otherwise);
}

/* Steps `i` over `count` floats, of which `left` remain. */
#define EACH_VECTOR(i, left, count) \
  for (i64 i = 0, left = (count); left > 0; i += LANES, left -= LANES)

INLINE void copy_floats(f32 *to, const f32 *from, i64 count) {
  EACH_VECTOR(i, left, count) store_some(to + i, load_some(from + i, left), left);
}

INLINE void add_floats(f32 *to, const f32 *from, i64 count) {
  EACH_VECTOR(i, left, count)
    store_some(to + i, load_some(to + i, left) + load_some(from + i, left), left);
}

INLINE void clear_floats(f32 *to, i64 count) {
  EACH_VECTOR(i, left, count) store_some(to + i, splat(0), left);
}

/* For the gradient of a row that is NaN: if it is all zeros, the loss does not depend on the row. */
HELPER int are_zeros(const f32 *x, i64 count) {
  while (count && x[count - 1] == 0) count--;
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
INLINE f32 max_floats(const f32 *x, i64 count) {
  Vector best = splat(-INFINITY), other = best;
  for (; count >= 2 * LANES; x += 2 * LANES, count -= 2 * LANES)
    best = greater(load(x), best), other = greater(load(x + LANES), other);
  EACH_VECTOR(i, left, count)
    best = greater(pick(first_lanes(left), load_some(x + i, left), best), best);
  return max_lanes(greater(best, other));
}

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

/* to[r][c] = from[c][r], for a square of LANES. */
INLINE void transpose_square(f32 *to, i64 to_row, const f32 *from, i64 from_row) {
  Vector block[LANES];
  UNROLLED for (int i = 0; i < LANES; i++) block[i] = load(from + i * from_row);
  transpose(block);
  UNROLLED for (int i = 0; i < LANES; i++) store(to + i * to_row, block[i]);
}

/* to[r][c] = from[c][r], where `to` has `rows` and `columns`. */
HELPER void transpose_floats(f32 *to, i64 to_row, const f32 *from, i64 from_row, i64 rows,
                             i64 columns) {
  if (rows < LANES || columns < LANES) {
    if (rows < columns)
      for (i64 r = 0; r < rows; r++)
        for (i64 c = 0; c < columns; c++) memcpy(to + r * to_row + c, from + c * from_row + r, 4);
    else
      for (i64 c = 0; c < columns; c++)
        for (i64 r = 0; r < rows; r++) memcpy(to + r * to_row + c, from + c * from_row + r, 4);
    return;
  }
  /* The last squares overlap their neighbours. */
  for (i64 c = 0; c < columns; c += LANES)
    for (i64 r = 0; r < rows; r += LANES) {
      const i64 row = min(r, rows - LANES), column = min(c, columns - LANES);
      transpose_square(to + row * to_row + column, to_row, from + column * from_row + row,
                       from_row);
    }
}

typedef Vector Real;
typedef Mask Bits;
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
