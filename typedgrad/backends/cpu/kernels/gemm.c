/* Matrix products: register tiles over packed panels of b, with a read where it lies. */
#define BUILDING_GEMM
#include "gemm.h"

/* A block of b stays in the second-level cache, beside a block of a. */
#define BLOCK_DEPTH 256
#define BLOCK_COLUMNS (LANES == 16 ? 512 : 256)
#define BLOCK_ROWS 96
#define LINE 16 /* Floats in a cache line. */

INLINE void tile(const int rows, const int vectors, const Product *p) {
  Vector sums[6][PANEL / LANES];
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[r][v] = splat(0);
      if (v * LANES % LINE == 0) __builtin_prefetch(p->c + r * p->c_row + v * LANES, 1);
    }
  }
  const f32 *a = p->a.start, *b = p->b.start, *next = p->next;
  const i64 a_row = p->a.row, a_step = p->a.column, b_step = p->b.row;
  for (i64 left = p->depth; left; left--, a += a_step, b += b_step, next += PANEL / 4) {
    Vector across[PANEL / LANES];
    __builtin_prefetch(next, 0, 2);
    UNROLLED for (int v = 0; v < vectors; v++) across[v] = load(b + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++) {
      const Vector down = splat(a[r * a_row]);
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += down * across[v];
    }
  }
  const f32 *addend = p->addend;
  if (addend) {
    UNROLLED for (int r = 0; r < rows; r++) {
      UNROLLED for (int v = 0; v < vectors; v++)
        sums[r][v] += load(addend + r * p->addend_row + v * LANES);
    }
  }
  f32 *c = p->c;
  const i64 c_row = p->c_row;
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) store(c + r * c_row + v * LANES, sums[r][v]);
  }
}

#if PANEL == 4 * LANES
#define EACH_WIDTH(f, rows) f(rows, 1) f(rows, 2) f(rows, 3) f(rows, 4)
#else
#define EACH_WIDTH(f, rows) f(rows, 1) f(rows, 2)
#endif
#define EACH_TILE(f) EACH_WIDTH(f, 1) EACH_WIDTH(f, 2) EACH_WIDTH(f, 4) EACH_WIDTH(f, 6)
#define DEFINE_TILE(rows, vectors) \
  static void tile_##rows##_##vectors(const Product *p) { tile(rows, vectors, p); }
#define LIST_TILE(rows, vectors) [rows][vectors] = tile_##rows##_##vectors,

EACH_TILE(DEFINE_TILE)
static void (*const tiles[7][5])(const Product *) = {EACH_TILE(LIST_TILE)};

void tg_panel(const Product *p) {
  const i64 vectors = ceil_div(p->columns, LANES), ragged = p->columns % LANES;
  _Alignas(64) f32 spill[6 * PANEL];
  Product part = *p;
  if (ragged) part.c = spill, part.c_row = PANEL, part.addend = NULL;
  for (i64 row = 0, rows, turn = 0; row < p->rows; row += rows, turn++) {
    const i64 left = p->rows - row;
    rows = left >= 6 && left != 8 ? 6 : left >= 4 ? 4 : min(left, 2);
    f32 *c = p->c + row * p->c_row;
    const f32 *addend = p->addend ? p->addend + row * p->addend_row : NULL;
    part.a.start = p->a.start + row * p->a.row;
    /* Four tiles fetch a quarter of the next panel each. */
    part.next = p->next && turn < 4 ? p->next + turn * p->depth * (PANEL / 4) : p->b.start;
    if (!ragged) part.c = c, part.addend = addend;
    tiles[rows][vectors](&part);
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
  for (i64 k = 0; k < depth && width > columns; k++) store(panel + (k + 1) * width - LANES, splat(0));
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

static void multiply_block(const Product *p, f32 *scratch) {
  f32 *panels = scratch + BLOCK_DEPTH * (BLOCK_ROWS + LINE);
  const int unpacked = serves_unpacked(p), once = p->rows <= BLOCK_ROWS;
  for (i64 row = 0; row < p->rows; row += BLOCK_ROWS) {
    Product part = *p;
    part.rows = min(BLOCK_ROWS, p->rows - row);
    part.a = corner(p->a, row, 0);
    if (p->a.row == 1 && p->a.column > BLOCK_ROWS + LINE) { /* Such strides thrash the cache. */
      for (i64 k = 0; k < p->depth; k++)
        copy_floats(scratch + k * (BLOCK_ROWS + LINE), corner(part.a, 0, k).start, part.rows);
      part.a = (Matrix){scratch, 1, BLOCK_ROWS + LINE};
    }
    for (i64 column = 0; column < p->columns; column += PANEL) {
      part.columns = min(PANEL, p->columns - column);
      part.b = corner(p->b, 0, column);
      if (!unpacked) {
        f32 *panel = panels + (once ? 0 : column * p->depth);
        if (!row) tg_pack(panel, part.b, p->depth, part.columns);
        part.b = (Matrix){panel, round_up(part.columns, LANES), 1};
      }
      part.c = p->c + row * p->c_row + column;
      if (p->addend) part.addend = p->addend + row * p->addend_row + column;
      tg_panel(&part);
    }
  }
}

void tg_gemm(const Product *p, f32 *scratch) {
  const int along_depth = p->a.column == 1 && p->b.row == 1 && p->depth >= 2 * LANES;
  if (along_depth && (p->rows <= 3 || p->columns <= 2)) return dot_products(p);
  const i64 blocks = ceil_div(p->depth, BLOCK_DEPTH);
  for (i64 column = 0; column < p->columns; column += BLOCK_COLUMNS) {
    Product part = *p;
    part.columns = min(BLOCK_COLUMNS, p->columns - column);
    part.c += column;
    if (p->addend) part.addend += column;
    for (i64 block = 0; block < blocks; block++) {
      const i64 k = share(p->depth, block, blocks);
      part.depth = share(p->depth, block + 1, blocks) - k;
      part.a = corner(p->a, 0, k), part.b = corner(p->b, k, column);
      multiply_block(&part, scratch);
      part.addend = part.c, part.addend_row = part.c_row;
    }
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
    tg_gemm(&part, scratch);
  }
}

EXPORT void matmul(const Matmul *p) {
  const i64 threads = tg_threads();
  const i64 cost = p->batch * max(p->rows, 8) * round_up(p->columns, LANES) * (p->depth + 8) / 24;
  /* More parts than threads even out the load, but each part packs or reads its operands anew. */
  const i64 wanted = cost < 32768 ? 1 : threads * min(1 + cost / threads / (4 << 20), 8);
  Grid grid = {p, {p->batch, 1, 1}, p->columns >= 4 * PANEL * threads ? PANEL : LANES};
  const i64 parts = ceil_div(wanted, p->batch);
  i64 least = -1;
  for (i64 across = 1; across <= parts; across++) {
    if (parts % across) continue;
    const i64 columns = min(across, ceil_div(p->columns, grid.unit));
    const i64 rows = min(parts / across, ceil_div(p->rows, 6));
    const i64 wide = round_up(ceil_div(p->columns, columns), grid.unit);
    const i64 tall = round_up(ceil_div(p->rows, rows), 6);
    const i64 time = tall * wide + 12 * tall + 24 * wide;
    if (least < 0 || time < least) least = time, grid.counts[1] = columns, grid.counts[2] = rows;
  }
  const i64 count = p->batch * grid.counts[1] * grid.counts[2];
  tg_parallel(multiply_parts, &grid, count, cost / count + 1);
}
