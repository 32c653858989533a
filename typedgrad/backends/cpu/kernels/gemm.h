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

#define GEMM_SCRATCH (320 << 10) /* In floats. */

typedef struct {
  const f32 *start;
  i64 row, column; /* Strides. */
} Matrix;

/* c = a * b + addend. The addend may be absent, a bias with a row stride of 0, or c itself. */
typedef struct {
  i64 rows, columns, depth;
  Matrix a, b;
  f32 *c;
  i64 c_row;
  const f32 *addend;
  i64 addend_row;
  const f32 *next; /* Memory that the following product will read, to be fetched meanwhile. */
} Product;

/* Any product. */
EXPORT void FROM_GEMM(tg_gemm)(const Product *product, f32 *scratch);

/* A product of at most PANEL columns, where the rows of b are plain and padded to whole vectors. */
EXPORT void FROM_GEMM(tg_panel)(const Product *product);

/* Lays out `depth` rows of b as such a panel, with a row stride of round_up(columns, LANES). */
EXPORT void FROM_GEMM(tg_pack)(f32 *panel, Matrix b, i64 depth, i64 columns);

INLINE Matrix transposed(Matrix m) { return (Matrix){m.start, m.column, m.row}; }
INLINE Matrix corner(Matrix m, i64 row, i64 column) {
  return (Matrix){m.start + row * m.row + column * m.column, m.row, m.column};
}
