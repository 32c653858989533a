/* Matrix products: register tiles over packed panels of b, with an a of f32 read where it lies. */
#define BUILDING_GEMM
#include "gemm.h"
#include "sparse.h"
#include "thin.h"

/* A block of b stays in the second-level cache, beside a block of a. Each slice of the depth costs a
 * pass over the result, so only a deep product is cut, into panels that fit the first-level cache. */
#define BLOCK_DEPTH 256
#define SLICE_DEPTH (LANES == 16 ? 128 : BLOCK_DEPTH)
#define BLOCK_FLOATS (LANES == 16 ? 128 << 10 : 64 << 10)
#define BLOCK_ROWS 96
#define PACKED_ROW (BLOCK_DEPTH + LINE)
#define PACKED_COLUMN (BLOCK_ROWS + LINE)

/* Scratch memory holds a block of a, a block of b, and for halves the bias and the f32 sums. */
#define PANELS_AT (BLOCK_DEPTH * PACKED_COLUMN)
#define BIAS_AT (384 << 10)
#define SUM_FLOATS (384 << 10)

EXPORT const i64 widths[] = {LANES, PANEL};

/* The tile whose first row is `row`. */
INLINE void tile(const int rows, const int vectors, const Product *p, i64 row, Ahead ahead) {
  Vector sums[12][PANEL / LANES];
  const int narrows = IS_HALF && p->c.narrowed;
  const i64 c_row = narrows ? p->c.narrowed_row * ITEM_BYTES : p->c.row * 4; /* In bytes. */
  char *const first = (narrows ? (char *)p->c.narrowed : (char *)p->c.sums) + row * c_row;
  char *c = first;
  UNROLLED for (int r = 0; r < rows; r++, c += c_row) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[r][v] = splat(0);
      if (v * LANES % LINE == 0) __builtin_prefetch(c + v * LANES * (narrows ? ITEM_BYTES : 4), 1);
    }
  }
  const i64 a_row = p->a.row, a_step = p->a.column, b_step = p->b.row;
  const f32 *a = p->a.start + row * a_row, *lower = a + 6 * a_row, *b = p->b.start;
  i64 left = p->depth;
  do {
    Vector across[PANEL / LANES];
    __builtin_prefetch(ahead.start, 0, 2);
    UNROLLED for (int v = 0; v < vectors; v++) across[v] = load(b + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
      const Vector down = splat((r < 6 ? a : lower)[r % 6 * a_row]);
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += down * across[v];
    }
    a += a_step, lower += a_step, b += b_step, ahead.start += ahead.step;
  } while (--left);
  if (p->c.addend) {
    const f32 *addend = p->c.addend + row * p->c.addend_row;
    UNROLLED for (int r = 0; r < rows; r++, addend += p->c.addend_row) {
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += load(addend + v * LANES);
    }
  }
  c = first;
  UNROLLED for (int r = 0; r < rows; r++, c += c_row) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      if (narrows) store((Item *)c + v * LANES, sums[r][v]);
      else store((f32 *)c + v * LANES, sums[r][v]);
    }
  }
}

/* `count` tiles, one below the other. */
INLINE void stack(const int rows, const int vectors, const Product *p, i64 count) {
  for (i64 turn = 0; turn < count; turn++) {
    Ahead ahead = {p->b.start};
    if (turn < p->ahead.tiles) ahead = p->ahead, ahead.start += turn * ahead.jump;
    tile(rows, vectors, p, turn * rows, ahead);
  }
}

#if PANEL == 4 * LANES
#define EACH_WIDTH(f, rows) f(rows, 1) f(rows, 2) f(rows, 3) f(rows, 4)
#define EACH_TALL(f) f(12, 1) f(12, 2) f(8, 3)
#else
#define EACH_WIDTH(f, rows) f(rows, 1) f(rows, 2)
#define EACH_TALL(f) f(12, 1)
#endif
#define EACH_TILE(f) \
  EACH_WIDTH(f, 1) EACH_WIDTH(f, 2) EACH_WIDTH(f, 4) EACH_WIDTH(f, 6) EACH_TALL(f)
#define DEFINE_TILE(rows, vectors) \
  static void tile_##rows##_##vectors(const Product *p, i64 n) { stack(rows, vectors, p, n); }
#define LIST_TILE(rows, vectors) [rows][vectors] = tile_##rows##_##vectors,

EACH_TILE(DEFINE_TILE)
static void (*const tiles[13][5])(const Product *, i64) = {EACH_TILE(LIST_TILE)};

void tg_panel(const Product *p) {
  const i64 vectors = ceil_div(p->columns, LANES), ragged = p->columns % LANES;
  _Alignas(64) f32 spill[12 * PANEL];
  Product part = *p;
  if (ragged) part.c = (Target){spill, PANEL};
  for (i64 row = 0, rows, count; row < p->rows; row += rows * count) {
    const i64 left = p->rows - row;
    /* Tall tiles keep enough sums in flight. So do two of 4 rows, where 6 would leave 2. */
    if (left >= 12 && tiles[12][vectors]) rows = 12, count = left / 12;
    else if (left >= 8 && tiles[8][vectors]) rows = 8, count = left / 8;
    else if (left >= 6 && left != 8) rows = 6, count = left / 6 - (left % 6 == 2);
    else rows = left >= 4 ? 4 : min(left, 2), count = 1;
    part.a.start = p->a.start + row * p->a.row;
    if (ragged) count = 1;
    else part.c = moved(p->c, row, 0);
    tiles[rows][vectors](&part, count);
    if ((part.ahead.tiles -= count) > 0) part.ahead.start += count * part.ahead.jump;
    for (i64 r = 0; ragged && r < rows; r++)
      EACH_VECTOR(i, rest, p->columns) finish(&p->c, row + r, i, load(spill + r * PANEL + i), rest);
  }
}

/* Rows of b that lie so well that copying them would gain nothing. */
INLINE int serves_unpacked(const StoredProduct *p) {
  const int is_plain = p->b.column == 1 && p->columns % LANES == 0;
  return !IS_HALF && is_plain && (p->b.row <= PANEL || p->rows <= 6);
}

/* Panels of nearly equal widths, since a narrow one runs at half the speed. */
INLINE i64 panel_width(i64 left) {
  const i64 vectors = ceil_div(left, LANES);
  return min(left, ceil_div(vectors, ceil_div(vectors, PANEL / LANES)) * LANES);
}

INLINE StoredProduct part_of(const StoredProduct *p, i64 row, i64 rows, i64 column, i64 columns) {
  return (StoredProduct){rows, columns, p->depth, corner(p->a, row, 0), corner(p->b, 0, column),
                         moved(p->c, row, column), p->ahead, p->ending};
}

INLINE i64 slice_depth(i64 depth) {
  return depth <= BLOCK_DEPTH ? depth : ceil_div(depth, ceil_div(depth, SLICE_DEPTH));
}

/* Runs `multiply` on nearly equal slices of the depth. */
INLINE void by_depth(void multiply(const StoredProduct *, f32 *), const StoredProduct *p,
                     f32 *scratch) {
  const i64 depth = slice_depth(p->depth), step = PANEL * ITEM_BYTES;
  StoredProduct part = *p;
  for (i64 k = 0; k < p->depth; k += depth) {
    part.depth = min(depth, p->depth - k);
    part.a = corner(p->a, 0, k), part.b = corner(p->b, k, 0);
    part.c = for_slice(p->c, !k, k + depth >= p->depth);
    part.ending = k + depth >= p->depth ? p->ending : NULL;
    if (p->ahead.tiles)
      part.ahead = spread(p->ahead.start + k * step, part.depth * step, p->rows, part.depth);
    multiply(&part, scratch);
  }
}

/* Some rows of a, as the tiles read them. A transposed a would take a cache line for each step of
 * a tile, so a block of it is turned where that pays. */
INLINE Matrix block_of_a(const StoredProduct *p, i64 row, i64 rows, f32 *room) {
  const Stored a = corner(p->a, row, 0);
  if (a.row != 1 || a.column == 1) return as_floats(room, PACKED_ROW, a, rows, p->depth);
  /* A stride of an odd number of lines spreads over the cache's sets as it is. */
  const int thrashes = !IS_HALF && a.column % (2 * LINE) != LINE;
  if (a.column > PACKED_COLUMN && (thrashes || p->columns > 2 * PANEL))
    return pack_rows(room, PACKED_ROW, a, rows, p->depth);
  const Matrix columns = as_floats(room, PACKED_COLUMN, transposed(a), p->depth, rows);
  return transposed(columns);
}

/* What to fetch of the block of a from `row` on, during one panel of the block before. */
INLINE Ahead ahead_in_a(const StoredProduct *p, i64 row, i64 panel) {
  const i64 rows = min(BLOCK_ROWS, p->rows - row), tiles = BLOCK_ROWS / 6;
  const i64 done = panel * (p->a.row == 1 ? LINE_BYTES / ITEM_BYTES : tiles);
  if (rows <= 0) return (Ahead){0};
  const Item *start = corner(p->a, row + done, 0).start;
  if (p->a.row == 1) return (Ahead){start, p->a.column * ITEM_BYTES, 0, done <= rows};
  return (Ahead){start, ITEM_BYTES, p->a.row * ITEM_BYTES, p->a.column == 1 ? rows - done : 0};
}

static void multiply_block(const StoredProduct *p, f32 *scratch) {
  const i64 most = p->ahead.tiles ? p->rows : BLOCK_ROWS; /* A streamed panel serves all rows. */
  const int unpacked = serves_unpacked(p), once = p->rows <= most;
  for (i64 row = 0; row < p->rows; row += most) {
    const i64 rows = min(most, p->rows - row);
    const Matrix a = block_of_a(p, row, rows, scratch);
    for (i64 column = 0, width, turn = 0; column < p->columns; column += width, turn++) {
      width = panel_width(p->columns - column);
      const Stored b = corner(p->b, 0, column);
      f32 *panel = scratch + PANELS_AT + (once ? 0 : column * p->depth);
      Product part = {rows, width, p->depth, a, {panel, round_up(width, LANES), 1},
                      moved(p->c, row, column),
                      once ? p->ahead : ahead_in_a(p, row + BLOCK_ROWS, turn)};
      if (unpacked) {
        part.b = as_floats(panel, part.b.row, b, p->depth, width);
      } else if (!row) {
        pack(panel, b, p->depth, width);
        if (b.column == 1 && column + width < p->columns)
          part.ahead = (Ahead){b.start + width, b.row * ITEM_BYTES, LINE_BYTES,
                               ceil_div(PANEL * ITEM_BYTES, LINE_BYTES)};
      }
      tg_panel(&part);
    }
    end_block(p->ending, moved(p->c, row, 0).sums, rows, p->columns);
  }
}

/* For plain rows of b, which are read in long runs. */
static void multiply_rows(const StoredProduct *p, f32 *scratch) {
  for (i64 row = 0; row < p->rows; row++) {
    const Matrix a = as_floats(scratch, PACKED_ROW, corner(p->a, row, 0), 1, p->depth);
    weigh_rows(a, p->b, p->depth, p->columns, moved(p->c, row, 0));
    end_block(p->ending, moved(p->c, row, 0).sums, 1, p->columns);
  }
}

INLINE int lies_along_depth(const StoredProduct *p) { return p->a.column == 1 && p->b.row == 1; }

INLINE int takes_dot_products(const StoredProduct *p) {
  const i64 most = p->depth >= LONG_DOT ? SOME_ROWS : FEW_ROWS;
  return lies_along_depth(p) && p->depth >= 2 * LANES && (p->rows <= most || p->columns <= 2);
}

/* The width of nearly equal blocks of b that fit the cache. */
INLINE i64 block_width(const StoredProduct *p) {
  const i64 panel = p->is_packed ? p->b.row : PANEL;
  const i64 most = BLOCK_FLOATS / slice_depth(p->depth) / panel * panel;
  return round_up(ceil_div(p->columns, ceil_div(p->columns, most)), panel);
}

/* A block of a b that was packed beforehand. No copy brings a panel into the cache, so each is
 * fetched during the one before. The next block begins at `after`. */
static void multiply_panels(const StoredProduct *p, const Item *after, f32 *scratch) {
  const i64 width = p->b.row;
  for (i64 row = 0; row < p->rows; row += BLOCK_ROWS) {
    const i64 rows = min(BLOCK_ROWS, p->rows - row);
    const Matrix a = block_of_a(p, row, rows, scratch);
    for (i64 column = 0, turn = 0; column < p->columns; column += width, turn++) {
      const Stored b = corner(p->b, 0, column);
      const Item *next = column + width < p->columns ? corner(b, 0, width).start : after;
      tg_panel(&(Product){rows, min(width, p->columns - column), p->depth, a,
                          {(const f32 *)b.start, width, 1}, moved(p->c, row, column),
                          row ? ahead_in_a(p, row + BLOCK_ROWS, turn)
                              : spread(next, 4 * width * p->depth, rows, p->depth)});
    }
    end_block(p->ending, moved(p->c, row, 0).sums, rows, p->columns);
  }
}

static void packed_product(const StoredProduct *p, f32 *scratch) {
  const i64 block = block_width(p), depth = slice_depth(p->depth);
  for (i64 column = 0; column < p->columns; column += block)
    for (i64 k = 0; k < p->depth; k += depth) {
      const int is_last = k + depth >= p->depth;
      const StoredProduct part = {
          p->rows, min(block, p->columns - column), min(depth, p->depth - k), corner(p->a, 0, k),
          corner(p->b, k, column), for_slice(moved(p->c, 0, column), !k, is_last),
          .ending = is_last ? p->ending : NULL};
      const Stored after = is_last ? corner(p->b, 0, column + block) : corner(part.b, depth, 0);
      multiply_panels(&part, after.start, scratch);
    }
}

static void dense_product(const StoredProduct *p, f32 *scratch) {
  if (!IS_HALF && p->is_packed) return packed_product(p, scratch);
  if (takes_dot_products(p))
    return dot_products(p), end_block(p->ending, p->c.sums, p->rows, p->columns);
  /* An outer product only waits for memory, which is best written in order. */
  if (p->depth <= 2 && p->b.column == 1 && p->columns >= 32 * LANES)
    return multiply_rows(p, scratch);
  /* For few rows, a transposed b goes a whole panel at a time: the next lies in one piece. A large
   * one, which will come from memory, still gains at more rows, if those need no widening. */
  const i64 few = !IS_HALF && p->depth * p->columns >= BLOCK_FLOATS ? 2 * BLOCK_ROWS : BLOCK_ROWS;
  const int streams = lies_along_depth(p) && p->b.column == p->depth && p->rows <= few;
  for (i64 column = 0, width, block = block_width(p); column < p->columns; column += width) {
    width = streams ? panel_width(p->columns - column) : min(block, p->columns - column);
    StoredProduct part = part_of(p, 0, p->rows, column, width);
    if (streams) part.ahead = (Ahead){corner(part.b, 0, width).start, .tiles = 1}, part.ending = NULL;
    by_depth(p->rows == 1 && p->b.column == 1 ? multiply_rows : multiply_block, &part, scratch);
  }
  if (streams) end_block(p->ending, p->c.sums, p->rows, p->columns);
}

static void multiply(const StoredProduct *p, int sparse, f32 *scratch) {
  if (sparse && p->columns >= NARROWEST_STRIP * LANES) sparse_product(p, scratch);
  else dense_product(p, scratch);
}

/* Halves are rounded once, so the sums over slices of the depth wait in f32, a block at a time. */
INLINE void multiply_halves(const StoredProduct *p, const Item *bias, int sparse, f32 *scratch) {
  const int streams = takes_dot_products(p), waits = sparse || (p->depth > BLOCK_DEPTH && !streams);
  const i64 units = ceil_div(p->columns, PANEL);
  const i64 blocks = ceil_div(p->columns, sparse ? 1024 : streams ? 4096 : block_width(p));
  for (i64 block = 0; block < blocks; block++) {
    const i64 column = share(units, block, blocks) * PANEL;
    const i64 columns = min(p->columns, share(units, block + 1, blocks) * PANEL) - column;
    const i64 width = round_up(columns, 2 * LINE) + LINE;
    const i64 most = waits ? SUM_FLOATS / width : p->rows;
    const i64 rows = round_up(ceil_div(p->rows, ceil_div(p->rows, most)), 6);
    f32 *addend = scratch + BIAS_AT;
    if (bias) copy_floats(addend, bias + column, columns);
    for (i64 row = 0; row < p->rows; row += rows) {
      StoredProduct part = part_of(p, row, min(rows, p->rows - row), column, columns);
      part.c.sums = addend + width, part.c.row = waits ? width : 0;
      part.c.addend = bias ? addend : NULL;
      multiply(&part, sparse, scratch);
    }
  }
}

typedef struct {
  i64 rows, columns, depth, a_row, a_column, b_row, b_column, is_packed, batch, rank;
  i64 rest[]; /* The batch's sizes, its strides in a and in b; a, b, the bias, and c's Ending. */
} Matmul;

typedef struct {
  const Matmul *matmul;
  i64 counts[3]; /* Of matrices, and of the parts that their columns and their rows are cut into. */
  i64 unit;      /* Columns are cut at multiples of this. */
  int sparse;
} Grid;

TASK(multiply_parts) {
  const Grid *grid = arguments;
  const Matmul *p = grid->matmul;
  const i64 rank = p->rank, units = ceil_div(p->columns, grid->unit), sixes = ceil_div(p->rows, 6);
  Item *const *arrays = (Item *const *)(p->rest + 3 * rank);
  for (i64 item = begin, at[3], position[rank]; item < end; item++) {
    locate(at, grid->counts, 3, item);
    locate(position, p->rest, rank, at[0]);
    const i64 column = share(units, at[1], grid->counts[1]) * grid->unit;
    const i64 row = share(sixes, at[2], grid->counts[2]) * 6;
    const Stored a = {arrays[0] + offset_of(position, p->rest + rank, rank), p->a_row, p->a_column};
    const Stored b = {arrays[1] + offset_of(position, p->rest + 2 * rank, rank), p->b_row,
                      p->b_column};
    const Item *bias = arrays[2] ? arrays[2] + column : NULL;
    Item *c = arrays[3] + (at[0] * p->rows + row) * p->columns + column;
    const StoredProduct part = {
        .rows = min(p->rows, share(sixes, at[2] + 1, grid->counts[2]) * 6) - row,
        .columns = min(p->columns, share(units, at[1] + 1, grid->counts[1]) * grid->unit) - column,
        .depth = p->depth,
        .a = corner(a, row, 0),
        .b = corner(b, 0, column),
        .c = IS_HALF ? (Target){scratch, .narrowed = c, .narrowed_row = p->columns}
                     : (Target){(f32 *)c, p->columns, (const f32 *)bias},
        .ending = (const Ending *)(arrays + 3),
        .is_packed = p->is_packed,
    };
    if (IS_HALF) multiply_halves(&part, bias, grid->sparse, scratch);
    else multiply(&part, grid->sparse, scratch);
  }
}

EXPORT void matmul(const Matmul *p) {
  const i64 threads = tg_threads();
  const i64 cost = p->batch * max(p->rows, 8) * round_up(p->columns, LANES) * (p->depth + 8) / 24;
  const i64 most = cost < 32768 ? 1 : threads * min(1 + cost / threads / 65536, 8);
  const Stored a = {*(const Item *const *)(p->rest + 3 * p->rank), p->a_row, p->a_column};
  const int sparse = p->rows >= 16 && p->depth >= 32 && p->columns >= 10 * LANES &&
                     (a.row == 1 || a.column == 1) && is_sparse(a, p->rows, p->depth);
  const i64 unit = p->columns >= 4 * PANEL * threads && !sparse ? PANEL : LANES;
  Grid grid = {p, {p->batch, 1, 1}, p->is_packed ? p->b_row : unit, sparse};
  const i64 reading_a = p->a_column == 1 && p->rows <= BLOCK_ROWS ? 1 : 12, packing_b = 24;
  i64 least = -1;
  /* More parts than threads even out the load, but each part packs or reads its operands anew. */
  for (i64 wanted = min(threads, most); wanted <= most; wanted *= 2)
    for (i64 parts = ceil_div(wanted, p->batch), across = 1; across <= parts; across++) {
      if (parts % across) continue;
      const i64 columns = min(across, ceil_div(p->columns, grid.unit));
      const i64 rows = min(parts / across, ceil_div(p->rows, 6));
      const i64 wide = round_up(ceil_div(p->columns, columns), grid.unit);
      const i64 tall = round_up(ceil_div(p->rows, rows), 6);
      if (sparse && columns > 1 && wide < 10 * LANES) continue;
      const i64 turns = ceil_div(p->batch * columns * rows, threads);
      /* The next kernel mostly shares out rows, and must then fetch them from other caches. */
      const i64 handing_over = columns > 1 ? 16 * tall * wide / p->depth : 0;
      const i64 work = tall * wide + reading_a * tall + packing_b * wide + handing_over;
      const i64 time = work * (5 * turns + 1);
      if (least < 0 || time < least) least = time, grid.counts[1] = columns, grid.counts[2] = rows;
    }
  const i64 count = p->batch * grid.counts[1] * grid.counts[2];
  tg_parallel(multiply_parts, &grid, count, cost / count + 1);
}

/* All of a b, to be used many times. */
typedef struct {
  i64 depth, columns, b_row, b_column, width;
  const Item *b;
  f32 *panels; /* (panels, depth, width) */
} Packing;

TASK(pack_panels) {
  const Packing *p = arguments;
  const Stored b = {p->b, p->b_row, p->b_column};
  for (i64 column = begin * p->width; column < end * p->width; column += p->width)
    for (i64 k = 0; k < p->depth; k += BLOCK_DEPTH)
      pack_rows(p->panels + column * p->depth + k * p->width, p->width, corner(b, k, column),
                min(BLOCK_DEPTH, p->depth - k), min(p->width, p->columns - column));
}

KERNEL(pack_weight, Packing, pack_panels, ceil_div(p->columns, p->width), 2 * p->depth * p->width)
