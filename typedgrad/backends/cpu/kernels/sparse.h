/* Products that skip the zeros of a, which are half or more of what follows a ReLU or a dropout.
 *
 * One row at a time meets a wide block of b that fits the first-level cache. A block that holds an
 * infinity or a NaN skips nothing, so that it spreads as in a dense product.
 */
#pragma once
#include "gemm.h"

#define STRIP_VECTORS 12
#define NARROWEST_STRIP 7
#define STRIP_DEPTH (LANES == 16 ? 32 : 64)
#define STRIP_ROWS 256
#define TURNED_ROW (STRIP_DEPTH + 16)
/* Of 128 samples. Each step loads as many vectors as it multiplies, which AVX does best. */
#define ENOUGH_ZEROS (LANES == 8 ? 44 : 85)

static int is_sparse(Matrix a, i64 rows, i64 depth) {
  i64 zeros = 0;
  for (u32 i = 0, down = 0, across = 0; i < 128; i++, down += 3242174889u, across += 2447445414u)
    zeros += *corner(a, (u64)down * rows >> 32, (u64)across * depth >> 32).start == 0;
  return zeros >= ENOUGH_ZEROS;
}

/* A bit for each of up to 64 floats. */
INLINE u64 nonzeros(const f32 *a, i64 count) {
  u64 bits = 0;
  if (count < STRIP_DEPTH)
    EACH_VECTOR(i, left, count) bits |= (u64)lanes_set(load_some(a + i, left) != 0) << i;
  else
    UNROLLED for (int i = 0; i < STRIP_DEPTH; i += LANES)
      bits |= (u64)lanes_set(load(a + i) != 0) << i;
  return bits;
}

/* The rows of a are plain, `masks` has their nonzeros, and b is packed. */
INLINE void strip(const int vectors, const Product *given, const u64 *masks) {
  const Product p = *given; /* A copy, which stores cannot alias. */
  Vector sums[STRIP_VECTORS] = {{0}};
  for (const f32 *b = p.b.start; b < p.b.start + p.depth * vectors * LANES; b += vectors * LANES)
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] += 0 * load(b + v * LANES);
  UNROLLED for (int v = 1; v < vectors; v++) sums[0] += sums[v];
  const u64 always = lanes_set(sums[0] != 0) ? ~0ull >> (64 - p.depth) : 0;
  const f32 *a = p.a.start, *addend = p.addend;
  f32 *c = p.c;
  for (i64 row = 0; row < p.rows; row++, a += p.a.row, c += p.c_row) {
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = splat(0);
    for (u64 bits = masks[row] | always; bits; bits &= bits - 1) {
      const i64 k = __builtin_ctzll(bits);
      const f32 *b = p.b.start + k * vectors * LANES;
      UNROLLED for (int v = 0; v < vectors; v++) sums[v] += a[k] * load(b + v * LANES);
    }
    const i64 last = (vectors - 1) * LANES, left = p.columns - last;
    if (addend) {
      UNROLLED for (int v = 0; v < vectors - 1; v++) sums[v] += load(addend + v * LANES);
      sums[vectors - 1] += load_some(addend + last, left), addend += p.addend_row;
    }
    UNROLLED for (int v = 0; v < vectors - 1; v++) store(c + v * LANES, sums[v]);
    store_some(c + last, sums[vectors - 1], left);
  }
}

static void multiply_strip(const Product *p, const u64 *masks) {
  switch (ceil_div(p->columns, LANES)) {
    case 6: return strip(6, p, masks);
    case 7: return strip(7, p, masks);
    case 8: return strip(8, p, masks);
    case 9: return strip(9, p, masks);
    case 10: return strip(10, p, masks);
    case 11: return strip(11, p, masks);
    default: return strip(12, p, masks);
  }
}

/* For NARROWEST_STRIP vectors of columns or more, and an a with a stride of 1. */
static void sparse_product(const Product *p, f32 *scratch) {
  f32 *turned = scratch + STRIP_DEPTH * STRIP_VECTORS * LANES;
  const i64 vectors = ceil_div(p->columns, LANES), strips = ceil_div(vectors, STRIP_VECTORS);
  const i64 blocks = ceil_div(p->rows, STRIP_ROWS);
  u64 masks[STRIP_ROWS];
  for (i64 block = 0; block < blocks; block++)
    for (i64 k = 0; k < p->depth; k += STRIP_DEPTH) {
      const i64 row = share(p->rows, block, blocks), rows = share(p->rows, block + 1, blocks) - row;
      const i64 depth = min(STRIP_DEPTH, p->depth - k);
      Matrix a = corner(p->a, row, k);
      if (a.column != 1) {
        transpose_floats(turned, TURNED_ROW, a.start, a.column, rows, depth);
        a = (Matrix){turned, TURNED_ROW, 1};
      }
      for (i64 r = 0; r < rows; r++) masks[r] = nonzeros(a.start + r * a.row, depth);
      for (i64 i = 0; i < strips; i++) {
        const i64 column = share(vectors, i, strips) * LANES;
        const i64 after = min(p->columns, share(vectors, i + 1, strips) * LANES);
        f32 *c = p->c + row * p->c_row + column;
        const f32 *addend = p->addend ? p->addend + row * p->addend_row + column : NULL;
        tg_pack(scratch, corner(p->b, k, column), depth, after - column);
        multiply_strip(&(Product){rows, after - column, depth, a, {scratch}, c, p->c_row,
                                  k ? c : addend, k ? p->c_row : p->addend_row},
                       masks);
      }
    }
}
