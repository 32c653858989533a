/* What every kernel may use. A driver's prelude and primitives.h come first.
 *
 * The kernels are written once for two kinds of device. On a GPU a work-group has many LANES,
 * and neighbouring lanes take neighbouring elements. On a CPU it has one, whose loops the
 * compiler turns into vector code.
 *
 * `KERNEL name(...)` is not a macro: source.py reads its parameters and writes the real entry.
 *   IN(D) x, OUT(D) y   an array of dtype D, as a pointer to its first element
 *   SCALAR(D) s         a number that is given at each launch
 *   i64 n, i64 n[K]     sizes and strides, which are bound once
 * X is the dtype of the data, and T the type in which it is computed.
 */

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define MATH(name) PASTE(tg_##name##_, T)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define PLUS(a, b) ((a) + (b))
#define UNROLLED _Pragma("unroll")
/* A work-group's number. A long launch is cut into pieces, whose groups each count from 0. */
#define GROUP (arguments.first_group + GROUP_IN_PIECE)

typedef union { f32 value; u32 bits; } Single;

/* Half arithmetic is optional in OpenCL and needs a header in CUDA, so halves are plain bits. */
TG_INLINE f32 half_to_single(u32 stored) {
  Single normal, tiny;
  const u32 magnitude = stored & 0x7fff;
  normal.bits = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000u : 0x38000000u);
  tiny.value = (f32)(i32)magnitude * 5.9604644775390625e-8f; /* In steps of 2^-24. */
  normal.bits = (magnitude < 0x400 ? tiny.bits : normal.bits) | (stored & 0x8000) << 16;
  return normal.value;
}

/* Rounds to the nearest half, and ties to even. */
TG_INLINE u16 single_to_half(f32 value) {
  Single given, tiny;
  given.value = value;
  const u32 sign = given.bits >> 16 & 0x8000, magnitude = given.bits & 0x7fffffff;
  tiny.bits = magnitude;
  tiny.value += 0.5f; /* Its last bit is now worth 2^-24, as a subnormal half's is. */
  const u32 normal = (magnitude - 0x38000000u + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const u32 finite = magnitude < 0x38800000u ? tiny.bits - 0x3f000000u : LEAST(normal, 0x7c00u);
  return (u16)(sign | (magnitude > 0x7f800000u ? 0x7e00u : finite));
}

/* A bf16 is the upper half of an f32. */
TG_INLINE f32 bfloat_to_single(u32 stored) {
  Single wide;
  wide.bits = stored << 16;
  return wide.value;
}

/* Rounds to the nearest, and ties to even. Rounding a NaN could carry it into another number. */
TG_INLINE u16 single_to_bfloat(f32 value) {
  Single given;
  given.value = value;
  const u32 rounded = given.bits + 0x7fff + (given.bits >> 16 & 1);
  return (u16)(((given.bits & 0x7fffffff) > 0x7f800000u ? given.bits | 0x400000 : rounded) >> 16);
}

typedef u16 f16, bf16;
#define read_bf16(stored) bfloat_to_single(stored)
#define write_bf16(value) single_to_bfloat(value)
#define read_f16(stored) half_to_single(stored)
#define write_f16(value) single_to_half(value)
#define read_f32
#define write_f32
#define read_f64
#define write_f64
#define read_i32
#define write_i32
#define read_i64
#define write_i64
#define read_u8
#define write_u8
#define read_bool_
#define write_bool_
/* Between an element as it is stored and as it is computed. */
#define READ(D, stored) READ_(D, stored)
#define READ_(D, stored) read_##D(stored)
#define WRITE(D, value) WRITE_(D, value)
#define WRITE_(D, value) write_##D(value)

/* A position on an axis of `size`. A negative one counts from the end; none leaves the axis. */
TG_INLINE i64 clamped(i64 position, i64 size) {
  if (position < 0) position += size;
  return position < 0 ? 0 : LEAST(position, size - 1);
}

/* FOR_ITEMS shares items among all lanes. FOR_ROWS gives each row to `row_lanes` lanes of one
 * work-group, which share it through FOR_LANES and FOLD, and one of which LEADS_ROW. FOLD leaves in
 * `result`, in each of them, the combination of `value` over j from 0 to `count`; a kernel that
 * folds starts with FOLD_SPACE. */

#if LANES == 1

TG_INLINE i64 share_start(i64 count, i64 group) {
  return LEAST(count, (count + GROUPS - 1) / GROUPS * group);
}

#define FOR_ITEMS(i, count) \
  for (i64 i = share_start(count, GROUP), i##_end = share_start(count, GROUP + 1); i < i##_end; i++)
#define FOR_ROWS FOR_ITEMS
#define FOR_LANES(j, count) for (i64 j = 0; j < (count); j++)
#define LEADS_ROW 1
#define FOLD_SPACE
#define FOLD(result, combine, start, j, count, value)                             \
  {                                                                               \
    i64 base = 0;                                                                 \
    result = start;                                                               \
    if ((count) >= 32) {                                                          \
      T strands[32]; /* Independent, so that they fill vector registers. */       \
      for (int s = 0; s < 32; s++) strands[s] = start;                            \
      for (; base + 32 <= (count); base += 32)                                    \
        INDEPENDENT for (i64 j = base; j < base + 32; j++) {                      \
          const T next = value;                                                   \
          strands[j - base] = combine(strands[j - base], next);                   \
        }                                                                         \
      for (int s = 0; s < 8; s++) {                                               \
        const T low = combine(strands[s], strands[s + 8]);                        \
        const T high = combine(strands[s + 16], strands[s + 24]);                 \
        result = combine(result, combine(low, high));                             \
      }                                                                           \
    }                                                                             \
    for (i64 j = base; j < (count); j++) {                                        \
      const T next = value;                                                       \
      result = combine(result, next);                                             \
    }                                                                             \
  }

#else

#define FOR_ITEMS(i, count) for (i64 i = GROUP * LANES + LANE; i < (count); i = (count))
/* Lanes beyond the last row must reach the barriers too. They start past the end of that row. */
#define FOR_ROWS(i, count)                                                        \
  const int row_width = row_lanes, row_lane = LANE & (row_width - 1);             \
  const i64 i##_wanted = GROUP * (LANES / row_width) + (int)LANE / row_width;     \
  const i64 i = LEAST(i##_wanted, (count) - 1);                                   \
  const i64 row_start = i == i##_wanted ? row_lane : (i64)1 << 62;
#define FOR_LANES(j, count) for (i64 j = row_start; j < (count); j += row_width)
#define LEADS_ROW (row_start == 0)
#define FOLD_SPACE SHARED T strands[LANES]
#define FOLD(result, combine, start, j, count, value)                             \
  {                                                                               \
    result = start;                                                               \
    FOR_LANES(j, count) {                                                         \
      const T next = value;                                                       \
      result = combine(result, next);                                             \
    }                                                                             \
    strands[LANE] = result;                                                       \
    BARRIER;                                                                      \
    if (row_lane < 16) {                                                          \
      for (int s = 16; s < row_width; s += 16) result = combine(result, strands[LANE + s]); \
      strands[LANE] = result;                                                     \
    }                                                                             \
    BARRIER;                                                                      \
    result = strands[LANE - row_lane];                                            \
    for (int s = 1; s < LEAST(row_width, 16); s++)                                \
      result = combine(result, strands[LANE - row_lane + s]);                     \
    BARRIER;                                                                      \
  }

#endif

/* A walk over ARRAYS strided arrays of one shape, whose RANK axes are listed innermost first. It
 * goes in runs along axis 0: of up to SPAN elements on a CPU, and of one on a GPU. A kernel that
 * walks has the parameters WALK: count, sizes and strides. */
#ifdef ARRAYS

typedef struct {
  i64 run, left;    /* The elements of this run, and those that remain with it. */
  i64 index[RANK];  /* Where the run starts, */
  i64 at[ARRAYS];   /* and its offset in each array. */
} Walk;

#define STRIDE(array, axis) strides[(array) * RANK + (axis)]
#define FOR_RUNS(w) \
  for (Walk w = walk_start(GROUP, count, sizes, strides); w.left > 0; walk_on(&w, sizes, strides))
#define FOR_RUN(j, w) INDEPENDENT for (i64 j = 0; j < w.run; j++)

TG_INLINE void walk_measure(Walk *w, const i64 *sizes) {
  const i64 run = LEAST(w->left, sizes[0] - w->index[0]);
  w->run = LANES == 1 ? LEAST(run, SPAN) : 1;
}

TG_INLINE Walk walk_start(i64 group, i64 count, const i64 *sizes, const i64 *strides) {
  Walk w;
#if LANES == 1
  i64 rest = share_start(count, group);
  w.left = share_start(count, group + 1) - rest;
#else
  i64 rest = group * LANES + LANE;
  w.left = rest < count;
#endif
  UNROLLED for (int array = 0; array < ARRAYS; array++) w.at[array] = 0;
  UNROLLED for (int axis = 0; axis < RANK; axis++) {
    const i64 outer = rest < sizes[axis] ? 0 : rest / sizes[axis];
    w.index[axis] = rest - outer * sizes[axis];
    rest = outer;
    UNROLLED for (int array = 0; array < ARRAYS; array++)
      w.at[array] += w.index[axis] * STRIDE(array, axis);
  }
  walk_measure(&w, sizes);
  return w;
}

TG_INLINE void walk_on(Walk *w, const i64 *sizes, const i64 *strides) {
#if LANES == 1
  i64 step = w->run;
  w->left -= step;
  UNROLLED for (int axis = 0; axis < RANK; axis++) {
    if (step == 0) break;
    const int wraps = w->index[axis] + step == sizes[axis];
    const i64 moved = wraps ? -w->index[axis] : step;
    w->index[axis] += moved;
    UNROLLED for (int array = 0; array < ARRAYS; array++)
      w->at[array] += moved * STRIDE(array, axis);
    step = wraps;
  }
  walk_measure(w, sizes);
#else
  w->left = 0;
#endif
}

#endif
