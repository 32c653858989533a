/* Matrix products: register tiles over packed panels of b, with a read where it lies. */
#define BUILDING_GEMM
#include "gemm.h"
#include "sparse.h"

/* A block of b stays in the second-level cache, beside a block of a. */
#define BLOCK_DEPTH (LANES == 16 ? 384 : 256)
#define BLOCK_FLOATS (LANES == 16 ? 128 << 10 : 64 << 10)
#define BLOCK_ROWS 96
#define LINE 16 /* Floats in a cache line. */
#define PACKED_ROW (BLOCK_DEPTH + LINE)

EXPORT const i64 widths[] = {LANES, PANEL};

/* The tile whose first row is `row`. */
INLINE void tile(const int rows, const int vectors, const Product *p, i64 row, Ahead ahead) {
  Vector sums[12][PANEL / LANES];
  f32 *c = p->c + row * p->c_row;
  UNROLLED for (int r = 0; r < rows; r++, c += p->c_row) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[r][v] = splat(0);
      if (v * LANES % LINE == 0) __builtin_prefetch(c + v * LANES, 1);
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
  if (p->addend) {
    const f32 *addend = p->addend + row * p->addend_row;
    UNROLLED for (int r = 0; r < rows; r++, addend += p->addend_row) {
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += load(addend + v * LANES);
    }
  }
  const i64 c_row = p->c_row;
  c = p->c + row * c_row;
  UNROLLED for (int r = 0; r < rows; r++, c += c_row) {
    UNROLLED for (int v = 0; v < vectors; v++) store(c + v * LANES, sums[r][v]);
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
  if (ragged) part.c = spill, part.c_row = PANEL, part.addend = NULL;
  for (i64 row = 0, rows, count; row < p->rows; row += rows * count) {
    const i64 left = p->rows - row;
    /* Tall tiles keep enough sums in flight. So do two of 4 rows, where 6 would leave 2. */
    if (left >= 12 && tiles[12][vectors]) rows = 12, count = left / 12;
    else if (left >= 8 && tiles[8][vectors]) rows = 8, count = left / 8;
    else if (left >= 6 && left != 8) rows = 6, count = left / 6 - (left % 6 == 2);
    else rows = left >= 4 ? 4 : min(left, 2), count = 1;
    f32 *c = p->c + row * p->c_row;
    const f32 *addend = p->addend ? p->addend + row * p->addend_row : NULL;
    part.a.start = p->a.start + row * p->a.row;
    if (ragged) count = 1;
    else part.c = c, part.addend = addend;
    tiles[rows][vectors](&part, count);
    if ((part.ahead.tiles -= count) > 0) part.ahead.start += count * part.ahead.jump;
    for (i64 r = 0; ragged && r < rows; r++)
      EACH_VECTOR(i, rest, p->columns) {
        const Vector more = load_or(addend, r * p->addend_row + i, rest, 0);
        store_some(c + r * p->c_row + i, load(spill + r * PANEL + i) + more, rest);
      }
  }
}

void tg_pack(f32 *panel, Matrix b, i64 depth, i64 columns) {
  const i64 width = round_up(columns, LANES);
  if (b.column == 1) {
    for (i64 k = 0; k < depth; k++)
      EACH_VECTOR(i, left, columns) {
        __builtin_prefetch(b.start + (k + 8) * b.row + i);
        store(panel + k * width + i, load_some(b.start + k * b.row + i, left));
      }
    return;
  }
  for (i64 k = 0; k < depth && width > columns; k++)
    store(panel + (k + 1) * width - LANES, splat(0));
  if (b.row == 1) transpose_floats(panel, width, b.start, b.column, depth, columns);
  else
    for (i64 k = 0; k < depth; k++)
      for (i64 i = 0; i < columns; i++) panel[k * width + i] = b.start[k * b.row + i * b.column];
}

/* A few rows times a transposed matrix, which would take longer to pack than to use. */
static void dot_products(const Product *p) {
  for (i64 column = 0; column < p->columns; column += 4) {
    const f32 *b[4];
    for (int i = 0; i < 4; i++) b[i] = corner(p->b, 0, min(column + i, p->columns - 1)).start;
    for (i64 row = 0; row < p->rows; row++) {
      f64 totals[4] = {0};
      for (i64 k = 0; k < p->depth; k += 4096) {
        Vector sums[4] = {{0}};
        EACH_VECTOR(j, left, min(4096, p->depth - k)) {
          const Vector a = load_some(p->a.start + row * p->a.row + k + j, left);
          UNROLLED for (int i = 0; i < 4; i++) sums[i] += a * load_some(b[i] + k + j, left);
        }
        UNROLLED for (int i = 0; i < 4; i++) totals[i] += sum_lanes(sums[i]);
      }
      for (i64 i = column; i < min(column + 4, p->columns); i++)
        p->c[row * p->c_row + i] =
            totals[i - column] + (p->addend ? p->addend[row * p->addend_row + i] : 0);
    }
  }
}

/* Rows of b that lie so well that copying them would gain nothing. */
INLINE int serves_unpacked(const Product *p) {
  return p->b.column == 1 && p->columns % LANES == 0 && (p->b.row <= PANEL || p->rows <= 6);
}

/* Panels of nearly equal widths, since a narrow one runs at half the speed. */
INLINE i64 panel_width(i64 left) {
  const i64 vectors = ceil_div(left, LANES);
  return min(left, ceil_div(vectors, ceil_div(vectors, PANEL / LANES)) * LANES);
}

INLINE Product columns_of(const Product *p, i64 column, i64 columns) {
  Product part = *p;
  part.columns = columns, part.b = corner(p->b, 0, column), part.c += column;
  if (p->addend) part.addend += column;
  return part;
}

/* Runs `multiply` on nearly equal slices of the depth, each adding to the one before. */
INLINE void by_depth(void multiply(const Product *, f32 *), const Product *p, f32 *scratch) {
  const i64 slices = ceil_div(p->depth, BLOCK_DEPTH), depth = ceil_div(p->depth, slices);
  Product part = *p;
  for (i64 k = 0; k < p->depth; k += depth) {
    part.depth = min(depth, p->depth - k);
    part.a = corner(p->a, 0, k), part.b = corner(p->b, k, 0);
    if (p->ahead.tiles)
      part.ahead = spread(p->ahead.start + k * PANEL, part.depth * PANEL, p->rows, part.depth);
    multiply(&part, scratch);
    part.addend = part.c, part.addend_row = part.c_row;
  }
}

/* A transposed a would take a cache line for each step of a tile, so a block of it is turned. */
static Matrix pack_transposed(f32 *to, Matrix a, i64 rows, i64 depth) {
  transpose_floats(to, PACKED_ROW, a.start, a.column, rows, depth);
  return (Matrix){to, PACKED_ROW, 1};
}

/* What to fetch of the block of a from `row` on, during one panel of the block before. */
INLINE Ahead ahead_in_a(const Product *p, i64 row, i64 panel) {
  const i64 rows = min(BLOCK_ROWS, p->rows - row), tiles = BLOCK_ROWS / 6;
  if (rows > 0 && p->a.row == 1)
    return (Ahead){corner(p->a, row + panel * LINE, 0).start, p->a.column, 0, panel * LINE <= rows};
  if (rows <= panel * tiles || p->a.column != 1) return (Ahead){0};
  return (Ahead){corner(p->a, row + panel * tiles, 0).start, 1, p->a.row, rows - panel * tiles};
}

static void multiply_block(const Product *p, f32 *scratch) {
  f32 *panels = scratch + BLOCK_ROWS * PACKED_ROW;
  const int unpacked = serves_unpacked(p), once = p->rows <= BLOCK_ROWS;
  const int is_transposed = p->a.row == 1 && p->a.column > BLOCK_ROWS + LINE;
  /* A stride of an odd number of lines spreads over the cache's sets as it is. */
  const int thrashes = p->a.column % (2 * LINE) != LINE;
  for (i64 row = 0; row < p->rows; row += BLOCK_ROWS) {
    const i64 rows = min(BLOCK_ROWS, p->rows - row);
    Matrix a = corner(p->a, row, 0);
    if (is_transposed && (thrashes || p->columns > 2 * PANEL))
      a = pack_transposed(scratch, a, rows, p->depth);
    for (i64 column = 0, width, turn = 0; column < p->columns; column += width, turn++) {
      width = panel_width(p->columns - column);
      Product part = columns_of(p, column, width);
      if (!once) part.ahead = ahead_in_a(p, row + BLOCK_ROWS, turn);
      if (!unpacked) {
        f32 *panel = panels + (once ? 0 : column * p->depth);
        if (!row) tg_pack(panel, part.b, p->depth, width);
        if (!row && p->b.column == 1 && column + width < p->columns)
          part.ahead = (Ahead){part.b.start + width, p->b.row, LINE, PANEL / LINE};
        part.b = (Matrix){panel, round_up(width, LANES), 1};
      }
      part.rows = rows, part.a = a;
      part.c += row * p->c_row;
      if (p->addend) part.addend += row * p->addend_row;
      tg_panel(&part);
    }
  }
}

/* One row times plain rows of b, which are read in long runs and only once. */
INLINE void weigh_rows(const int vectors, const Product *p, i64 column) {
  Vector sums[8] = {{0}};
  const f32 *a = p->a.start, *b = p->b.start + column;
  for (i64 k = 0; k < p->depth; k++, a += p->a.column, b += p->b.row)
    UNROLLED for (int v = 0; v < vectors; v++) sums[v] += *a * load(b + v * LANES);
  UNROLLED for (int v = 0; v < vectors; v++)
    store(p->c + column + v * LANES, sums[v] + load_or(p->addend, column + v * LANES, LANES, 0));
}

static void multiply_row(const Product *p, f32 *scratch) {
  i64 column = 0;
  for (; column + 8 * LANES <= p->columns; column += 8 * LANES) weigh_rows(8, p, column);
  for (; column + 4 * LANES <= p->columns; column += 4 * LANES) weigh_rows(4, p, column);
  const Product rest = columns_of(p, column, p->columns - column);
  if (rest.columns) multiply_block(&rest, scratch);
}

void tg_gemm(const Product *p, f32 *scratch) {
  const int along_depth = p->a.column == 1 && p->b.row == 1;
  if (along_depth && p->depth >= 2 * LANES && (p->rows <= 3 || p->columns <= 2))
    return dot_products(p);
  if (p->depth <= 2 && p->b.column == 1 && p->columns >= 32 * LANES) {
    /* An outer product only waits for memory, which is best written in order. */
    Product row = *p;
    for (row.rows = 1; row.c < p->c + p->rows * p->c_row; row.c += p->c_row) {
      multiply_row(&row, scratch);
      row.a.start += p->a.row, row.addend += p->addend ? p->addend_row : 0;
    }
    return;
  }
  /* For few rows, a transposed b goes a whole panel at a time: the next lies in one piece. */
  const int streams = along_depth && p->b.column == p->depth && p->rows <= BLOCK_ROWS;
  const i64 most = BLOCK_FLOATS / min(p->depth, BLOCK_DEPTH) / PANEL * PANEL;
  const i64 block = round_up(ceil_div(p->columns, ceil_div(p->columns, most)), PANEL);
  for (i64 column = 0, width; column < p->columns; column += width) {
    width = streams ? panel_width(p->columns - column) : min(block, p->columns - column);
    Product part = columns_of(p, column, width);
    if (streams && column + width < p->columns)
      part.ahead = (Ahead){corner(part.b, 0, width).start, .tiles = 1};
    by_depth(p->rows == 1 && p->b.column == 1 ? multiply_row : multiply_block, &part, scratch);
  }
}

typedef struct {
  i64 rows, columns, depth, a_row, a_column, b_row, b_column, batch, rank;
  i64 rest[]; /* The batch's sizes, its strides in a and in b; then a, b, the bias and c. */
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
  f32 *const *arrays = (f32 *const *)(p->rest + 3 * rank);
  for (i64 item = begin, at[3], position[rank]; item < end; item++) {
    locate(at, grid->counts, 3, item);
    locate(position, p->rest, rank, at[0]);
    const i64 column = share(units, at[1], grid->counts[1]) * grid->unit;
    const i64 row = share(sixes, at[2], grid->counts[2]) * 6;
    const Matrix a = {arrays[0] + offset_of(position, p->rest + rank, rank), p->a_row, p->a_column};
    const Matrix b = {arrays[1] + offset_of(position, p->rest + 2 * rank, rank), p->b_row,
                      p->b_column};
    const Product part = {
        .rows = min(p->rows, share(sixes, at[2] + 1, grid->counts[2]) * 6) - row,
        .columns = min(p->columns, share(units, at[1] + 1, grid->counts[1]) * grid->unit) - column,
        .depth = p->depth,
        .a = corner(a, row, 0),
        .b = corner(b, 0, column),
        .c = arrays[3] + (at[0] * p->rows + row) * p->columns + column,
        .c_row = p->columns,
        .addend = arrays[2] ? arrays[2] + column : NULL,
    };
    if (grid->sparse && part.columns >= NARROWEST_STRIP * LANES) sparse_product(&part, scratch);
    else tg_gemm(&part, scratch);
  }
}

EXPORT void matmul(const Matmul *p) {
  const i64 threads = tg_threads();
  const i64 cost = p->batch * max(p->rows, 8) * round_up(p->columns, LANES) * (p->depth + 8) / 24;
  const i64 most = cost < 32768 ? 1 : threads * min(1 + cost / threads / 65536, 8);
  const Matrix a = {*(const f32 *const *)(p->rest + 3 * p->rank), p->a_row, p->a_column};
  const int sparse = p->rows >= 16 && p->depth >= 32 && p->columns >= 10 * LANES &&
                     (a.row == 1 || a.column == 1) && is_sparse(a, p->rows, p->depth);
  const i64 unit = p->columns >= 4 * PANEL * threads && !sparse ? PANEL : LANES;
  Grid grid = {p, {p->batch, 1, 1}, unit, sparse};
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
      const i64 time = (tall * wide + reading_a * tall + packing_b * wide) * (5 * turns + 1);
      if (least < 0 || time < least) least = time, grid.counts[1] = columns, grid.counts[2] = rows;
    }
  const i64 count = p->batch * grid.counts[1] * grid.counts[2];
  tg_parallel(multiply_parts, &grid, count, cost / count + 1);
}
