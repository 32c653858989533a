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

INLINE i64 scaled(u64 fraction, i64 size) { return fraction * size >> 32; }

static int is_sparse(Stored a, i64 rows, i64 depth) {
  i64 zeros = 0;
  for (u32 i = 0, down = 0, across = 0; i < 128; i++, down += 3242174889u, across += 2447445414u)
    zeros += get(corner(a, scaled(down, rows), scaled(across, depth)).start) == 0;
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
  const f32 *a = p.a.start;
  for (i64 row = 0; row < p.rows; row++, a += p.a.row) {
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] = splat(0);
    for (u64 bits = masks[row] | always; bits; bits &= bits - 1) {
      const i64 k = __builtin_ctzll(bits);
      const f32 *b = p.b.start + k * vectors * LANES;
      UNROLLED for (int v = 0; v < vectors; v++) sums[v] += a[k] * load(b + v * LANES);
    }
    const Target c = moved(p.c, row, 0);
    const i64 last = (vectors - 1) * LANES;
    if (c.addend) {
      UNROLLED for (int v = 0; v < vectors - 1; v++) sums[v] += load(c.addend + v * LANES);
    }
    if (IS_HALF && c.narrowed) {
      UNROLLED for (int v = 0; v < vectors - 1; v++) store(c.narrowed + v * LANES, sums[v]);
    } else {
      UNROLLED for (int v = 0; v < vectors - 1; v++) store(c.sums + v * LANES, sums[v]);
    }
    finish(&c, 0, last, sums[vectors - 1], p.columns - last);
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

/* Some rows and columns of b, as one wide panel. */
INLINE Matrix strip_of_b(const StoredProduct *p, i64 k, i64 depth, i64 column, i64 columns,
                         f32 *room) {
  if (IS_HALF || !p->is_packed) return pack(room, corner(p->b, k, column), depth, columns);
  const i64 width = p->b.row, row = round_up(columns, LANES);
  for (i64 i = 0, within = column % width; i < row; i += width - within, within = 0) {
    const Item *from = corner(p->b, k, column + i - within).start + within;
    pack_rows(room + i, row, (Stored){from, width, 1}, depth, min(width - within, row - i));
  }
  return (Matrix){room, row, 1};
}

/* For NARROWEST_STRIP vectors of columns or more, and an a with a stride of 1. */
static void sparse_product(const StoredProduct *p, f32 *scratch) {
  f32 *turned = scratch + STRIP_DEPTH * STRIP_VECTORS * LANES;
  const i64 vectors = ceil_div(p->columns, LANES), strips = ceil_div(vectors, STRIP_VECTORS);
  const i64 blocks = ceil_div(p->rows, STRIP_ROWS);
  u64 masks[STRIP_ROWS];
  for (i64 block = 0; block < blocks; block++)
    for (i64 k = 0; k < p->depth; k += STRIP_DEPTH) {
      const i64 row = share(p->rows, block, blocks), rows = share(p->rows, block + 1, blocks) - row;
      const i64 depth = min(STRIP_DEPTH, p->depth - k);
      const Stored stored = corner(p->a, row, k);
      const Matrix a = stored.column == 1 ? as_floats(turned, TURNED_ROW, stored, rows, depth)
                                          : pack_rows(turned, TURNED_ROW, stored, rows, depth);
      const Target c = for_slice(p->c, !k, k + depth == p->depth);
      for (i64 r = 0; r < rows; r++) masks[r] = nonzeros(a.start + r * a.row, depth);
      for (i64 i = 0; i < strips; i++) {
        const i64 column = share(vectors, i, strips) * LANES;
        const i64 after = min(p->columns, share(vectors, i + 1, strips) * LANES);
        const Matrix b = strip_of_b(p, k, depth, column, after - column, scratch);
        multiply_strip(&(Product){rows, after - column, depth, a, b, moved(c, row, column)}, masks);
      }
      if (k + depth == p->depth) end_block(p->ending, moved(c, row, 0).sums, rows, p->columns);
    }
}
