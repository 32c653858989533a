/* Calls kernels one after another, for a jitted function, and what only such a run needs. */
#include "base.h"

typedef void Kernel(const void *);

typedef struct {
  Kernel *kernel;
  i64 words, at, count; /* Of its block; and where the numbers go in that, and how many. */
  Word rest[];          /* The block, and then the address of the numbers. */
} Fetching;

/* Calls a kernel with some of its numbers taken from an array. */
EXPORT void fetching(const Fetching *p) {
  Word block[p->words];
  memcpy(block, p->rest, 8 * p->words);
  memcpy(block + p->at, p->rest[p->words].address, 8 * p->count);
  p->kernel(block);
}

enum { U8, I32, I64, F32, F64 };

typedef struct {
  i64 kind;
  Word low, high, ignored;
  i64 rows, rank;
  i64 rest[]; /* The sizes, the strides, and the address. A row lies along the last axis. */
} Range;

#define FIND_OUTSIDE(T, field)                                                        \
  for (i64 i = 0; i < length; i++) {                                                  \
    const T x = ((const T *)start)[offset + i * step];                                \
    found |= !((p->low.field <= x) & (x <= p->high.field)) & (x != p->ignored.field); \
  }

/* Whether any value is outside the range. A NaN is. */
EXPORT i64 leaves_range(const Range *p) {
  const i64 *sizes = p->rest, *strides = sizes + p->rank, outer = p->rank - 1;
  const i64 length = sizes[outer], step = strides[outer];
  const void *start = (const void *)strides[p->rank];
  i64 position[p->rank], found = 0;
  locate(position, sizes, outer, 0);
  for (i64 row = 0; row < p->rows; row++, advance(position, sizes, outer)) {
    const i64 offset = offset_of(position, strides, outer);
    switch (p->kind) {
      case U8: FIND_OUTSIDE(u8, integer) break;
      case I32: FIND_OUTSIDE(i32, integer) break;
      case I64: FIND_OUTSIDE(i64, integer) break;
      case F32: FIND_OUTSIDE(f32, real) break;
      default: FIND_OUTSIDE(f64, real)
    }
  }
  return found;
}

typedef struct {
  i64 count;
  i64 rest[]; /* For each call: the kernel, the number of words in its block, and the block. */
} Replay;

/* Gives 0, or if a check fails, the number of calls up to and including that. */
EXPORT i64 replay(const Replay *p) {
  const i64 *call = p->rest;
  for (i64 i = 0; i < p->count; i++, call += 2 + call[1])
    if (call[0] != (i64)leaves_range) ((Kernel *)call[0])(call + 2);
    else if (leaves_range((const Range *)(call + 2))) return i + 1;
  return 0;
}
