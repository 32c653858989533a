/* Products of a few rows, as in decoding one token. They wait for memory, so b is never packed:
 * each of its items is read once, where it lies, and widened in a register. */
#pragma once
#include "gemm.h"

#define FEW_ROWS 3
#define SOME_ROWS 8      /* So many still gain, if their depth is LONG_DOT or more. */
#define LONG_DOT 128
#define STREAMS 4        /* Columns of b that are read side by side. */
#define LONGEST_DOT 4096 /* Longer ones are taken in parts, since f32 would lose their digits. */
#define FETCH_AHEAD 1024 /* In bytes. */

#define IS_BF16 _Generic((Item){0}, bf16: 1, default: 0)

/* Adds the products of two vectors' worth of bf16. A word holds two, which a shift and a mask widen
 * with no shuffle. */
INLINE Vector add_pairs(Vector sums, const Item *a, const Item *b) {
  Words x, y;
  memcpy(&x, a, sizeof x), memcpy(&y, b, sizeof y);
  sums += (Vector)(x << 16) * (Vector)(y << 16);
  return sums + (Vector)(x & 0xffff0000) * (Vector)(y & 0xffff0000);
}

/* Some rows of a times STREAMS columns of b. */
INLINE void dot_block(const int rows, const StoredProduct *p, i64 row, const i64 *columns) {
  const Item *a = p->a.start + row * p->a.row, *b[STREAMS];
  const i64 a_row = p->a.row, depth = p->depth;
  f64 totals[FEW_ROWS][STREAMS] = {{0}};
  UNROLLED for (int i = 0; i < STREAMS; i++) b[i] = corner(p->b, 0, columns[i]).start;
  for (i64 k = 0; k < depth;) {
    Vector sums[FEW_ROWS][STREAMS] = {{{0}}};
#define STEP(read)                                                                    \
  UNROLLED for (int i = 0; i < STREAMS; i++) {                                        \
    __builtin_prefetch((const char *)(b[i] + k) + FETCH_AHEAD);                       \
    const Vector across = read(b[i] + k);                                             \
    UNROLLED for (int r = 0; r < rows; r++) sums[r][i] += read(a + r * a_row + k) * across; \
  }
#define LOAD_REST(from) load_some(from, last - k)
    const i64 last = min(depth, k + LONGEST_DOT);
    for (; IS_BF16 && k + 2 * LANES <= last; k += 2 * LANES)
      UNROLLED for (int i = 0; i < STREAMS; i++) {
        __builtin_prefetch((const char *)(b[i] + k) + FETCH_AHEAD);
        UNROLLED for (int r = 0; r < rows; r++)
          sums[r][i] = add_pairs(sums[r][i], a + r * a_row + k, b[i] + k);
      }
    for (; k + LANES <= last; k += LANES) STEP(load)
    if (k < last) STEP(LOAD_REST)
#undef STEP
    UNROLLED for (int r = 0; r < rows; r++) {
      UNROLLED for (int i = 0; i < STREAMS; i++) totals[r][i] += sum_lanes(sums[r][i]);
    }
    k = last;
  }
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int i = 0; i < STREAMS; i++) {
      if (i && columns[i] == columns[i - 1]) break; /* The addend may be the sums. */
      const Target c = moved(p->c, row + r, columns[i]);
      const f32 total = totals[r][i] + (c.addend ? *c.addend : 0);
      if (IS_HALF && c.narrowed) put(c.narrowed, total);
      else *c.sums = total;
    }
  }
}

/* For an a and a b that both lie along the depth, as the input and the weight of a linear layer do.
 * Each stream runs through a part of b from end to end, which the processor fetches best. */
HELPER void dot_products(const StoredProduct *p) {
  const i64 length = ceil_div(p->columns, STREAMS);
  for (i64 turn = 0; turn < length; turn++) {
    i64 columns[STREAMS] = {turn}, row = 0;
    for (int i = 1; i < STREAMS; i++)
      columns[i] = columns[i - 1] + (turn + i * length < p->columns ? length : 0);
    for (; row + FEW_ROWS <= p->rows; row += FEW_ROWS) dot_block(FEW_ROWS, p, row, columns);
    for (; row < p->rows; row++) dot_block(1, p, row, columns);
  }
}

INLINE void weigh_columns(const int vectors, Matrix a, Stored b, i64 depth, const Target *c,
                          i64 column, i64 left) {
  Vector sums[8] = {{0}};
  b.start += column;
  for (i64 k = 0; k < depth; k++, a.start += a.column, b.start += b.row)
    UNROLLED for (int v = 0; v < vectors; v++)
      sums[v] += *a.start * (vectors > 1 ? load(b.start + v * LANES) : load_some(b.start, left));
  UNROLLED for (int v = 0; v < vectors; v++) finish(c, 0, column + v * LANES, sums[v], left);
}

/* One row of a times plain rows of b. */
HELPER void weigh_rows(Matrix a, Stored b, i64 depth, i64 columns, Target c) {
  i64 i = 0;
  for (; i + 8 * LANES <= columns; i += 8 * LANES) weigh_columns(8, a, b, depth, &c, i, LANES);
  for (; i + 4 * LANES <= columns; i += 4 * LANES) weigh_columns(4, a, b, depth, &c, i, LANES);
  for (; i + 2 * LANES <= columns; i += 2 * LANES) weigh_columns(2, a, b, depth, &c, i, LANES);
  for (; i < columns; i += LANES) weigh_columns(1, a, b, depth, &c, i, columns - i);
}
