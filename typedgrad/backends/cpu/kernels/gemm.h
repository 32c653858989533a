/* Matrix products on one thread, for kernels to build on. library.py fills in the pointers. */
#pragma once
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

#define GEMM_SCRATCH (384 << 10) /* In floats. */

typedef struct {
  const f32 *start;
  i64 row, column; /* Strides. */
} Matrix;

/* Memory that a later product will read, to be fetched meanwhile. Each of the first `tiles` tiles
 * fetches once for each step of depth. */
typedef struct {
  const f32 *start;
  i64 step, jump, tiles; /* From one fetch to the next, and from one tile's start to the next. */
} Ahead;

/* c = a * b + addend. The addend may be absent, a bias with a row stride of 0, or c itself. */
typedef struct {
  i64 rows, columns, depth;
  Matrix a, b;
  f32 *c;
  i64 c_row;
  const f32 *addend;
  i64 addend_row;
  Ahead ahead;
} Product;

/* Any product with a depth of 1 or more. */
EXPORT void FROM_GEMM(tg_gemm)(const Product *product, f32 *scratch);

/* A product of at most PANEL columns, where the rows of b are plain and padded to whole vectors. */
EXPORT void FROM_GEMM(tg_panel)(const Product *product);

/* Lays out `depth` rows of b as such a panel, with a row stride of round_up(columns, LANES). */
EXPORT void FROM_GEMM(tg_pack)(f32 *panel, Matrix b, i64 depth, i64 columns);

/* Spreads `count` adjacent floats over a product, at a cache line a step or less. */
INLINE Ahead spread(const f32 *start, i64 count, i64 rows, i64 depth) {
  const i64 tiles = ceil_div(rows, 6), step = min(ceil_div(count, tiles * depth), 16);
  return (Ahead){start, step, step * depth, tiles};
}

INLINE Matrix transposed(Matrix m) { return (Matrix){m.start, m.column, m.row}; }
INLINE Matrix corner(Matrix m, i64 row, i64 column) {
  return (Matrix){m.start + row * m.row + column * m.column, m.row, m.column};
}
