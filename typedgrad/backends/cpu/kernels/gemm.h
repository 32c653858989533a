/* Matrix products on one thread, for kernels to build on. library.py fills in the pointer.
 *
 * Register tiles multiply f32. Stored operands are widened a block at a time, as they are packed.
 */
#pragma once
#include "ending.h"
#include "pool.h"
#include "vector.h"

#ifdef BUILDING_GEMM
#define FROM_GEMM(name) name
#else
#define FROM_GEMM(name) (*name)
#endif

/* The columns of a register tile, whose six rows fill three quarters of the registers. */
#if LANES == 16 || defined __aarch64__
#define PANEL (4 * LANES)
#else
#define PANEL (2 * LANES)
#endif

#define LINE 16 /* Floats in a cache line. */
#define LINE_BYTES 64

typedef struct {
  const f32 *start;
  i64 row, column; /* Strides. */
} Matrix;

/* A matrix as it lies in an array. */
typedef struct {
  const Item *start;
  i64 row, column;
} Stored;

/* Both take either kind of matrix. */
#define transposed(m) ((__typeof__(m)){(m).start, (m).column, (m).row})
#define corner(m, down, across) \
  ((__typeof__(m)){(m).start + (down) * (m).row + (across) * (m).column, (m).row, (m).column})

/* Where a product goes. The addend may be absent, a bias with a row stride of 0, or the sums. */
typedef struct {
  f32 *sums;
  i64 row;
  const f32 *addend;
  i64 addend_row;
  Item *narrowed; /* If present, it is written in place of the sums. Only halves have it. */
  i64 narrowed_row;
} Target;

INLINE Target moved(Target c, i64 row, i64 column) {
  c.sums += row * c.row + column;
  if (c.addend) c.addend += row * c.addend_row + column;
  if (IS_HALF && c.narrowed) c.narrowed += row * c.narrowed_row + column;
  return c;
}

/* The target of one slice of the depth. Each adds to the one before, and only the last rounds. */
INLINE Target for_slice(Target c, int is_first, int is_last) {
  if (!is_first) c.addend = c.sums, c.addend_row = c.row;
  if (!is_last) c.narrowed = NULL;
  return c;
}

/* Writes `count` lanes of a product, with their addend. */
INLINE void finish(const Target *c, i64 row, i64 column, Vector x, i64 count) {
  x += load_or(c->addend, row * c->addend_row + column, count, 0);
  if (IS_HALF && c->narrowed) store_some(c->narrowed + row * c->narrowed_row + column, x, count);
  else store_some(c->sums + row * c->row + column, x, count);
}

/* Memory that a later product will read, to be fetched meanwhile. Each of the first `tiles` tiles
 * fetches once for each step of depth. */
typedef struct {
  const void *start;
  i64 step, jump, tiles; /* Bytes from one fetch to the next, and from one tile to the next. */
} Ahead;

/* Spreads adjacent bytes over a product, at a cache line a step or less. */
INLINE Ahead spread(const void *start, i64 bytes, i64 rows, i64 depth) {
  const i64 tiles = ceil_div(rows, 6), step = min(ceil_div(bytes, tiles * depth), LINE_BYTES);
  return (Ahead){start, step, step * depth, tiles};
}

/* c = a * b + addend. */
typedef struct {
  i64 rows, columns, depth;
  Matrix a, b;
  Target c;
  Ahead ahead;
} Product;

/* The same, of operands that are not packed yet. */
typedef struct {
  i64 rows, columns, depth;
  Stored a, b;
  Target c;
  Ahead ahead;
  const Ending *ending; /* It may be absent. */
  int is_packed; /* Then b lies in panels, `b.row` wide, and `corner` finds where each begins. */
} StoredProduct;

/* A product of at most PANEL columns, where the rows of b are plain and padded to whole vectors.
 * Other files get the one that was built for f32, which does not narrow. */
EXPORT void FROM_GEMM(tg_panel)(const Product *product);

/* Copies a matrix to plain rows of f32, which are padded with zeros to whole vectors. */
HELPER Matrix pack_rows(f32 *to, i64 to_row, Stored m, i64 rows, i64 columns) {
  if (m.column == 1) {
    for (i64 k = 0; k < rows; k++)
      EACH_VECTOR(i, left, columns) {
        __builtin_prefetch(m.start + (k + 8) * m.row + i);
        store(to + k * to_row + i, load_some(m.start + k * m.row + i, left));
      }
    return (Matrix){to, to_row, 1};
  }
  for (i64 k = 0; k < rows && columns % LANES; k++)
    store(to + k * to_row + columns / LANES * LANES, splat(0));
  if (m.row == 1) transpose_items(to, to_row, m.start, m.column, rows, columns);
  else
    for (i64 k = 0; k < rows; k++)
      for (i64 i = 0; i < columns; i++) to[k * to_row + i] = get(corner(m, k, i).start);
  return (Matrix){to, to_row, 1};
}

/* Lays out `depth` rows of b as a panel. */
INLINE Matrix pack(f32 *panel, Stored b, i64 depth, i64 columns) {
  return pack_rows(panel, round_up(columns, LANES), b, depth, columns);
}

/* A matrix of f32 serves where it lies. One of halves is widened into `room`. */
INLINE Matrix as_floats(f32 *room, i64 room_row, Stored m, i64 rows, i64 columns) {
  if (IS_HALF) return pack_rows(room, room_row, m, rows, columns);
  return (Matrix){(const f32 *)m.start, m.row, m.column};
}
