/* Triangular solves and Cholesky factors, in the type Float, which the prelude may define.
 *
 * Both come down to forward substitution on a panel: a copy of up to BLOCK columns, row after row.
 */
#include "pool.h"
#include "vector.h"

#ifndef Float
#define Float f32
#endif

#define BLOCK 48
#define WIDTH ((i64)(sizeof(Vector) / sizeof(Float))) /* Of a vector. Three divide BLOCK. */
#if LANES == 16 || defined __aarch64__
#define TILE_ROWS 8
#else
#define TILE_ROWS 4
#endif

typedef Float Numbers __attribute__((vector_size(sizeof(Vector)), aligned(4), may_alias));

typedef struct {
  Float *start;
  i64 row, column; /* Strides. */
} Strided;

INLINE Strided from(Strided m, i64 row, i64 column) {
  return (Strided){m.start + row * m.row + column * m.column, m.row, m.column};
}
INLINE Strided turned(Strided m) { return (Strided){m.start, m.column, m.row}; }

static void copy(Strided to, Strided source, i64 rows, i64 columns) {
  for (i64 r = 0; r < rows; r++)
    for (i64 c = 0; c < columns; c++) *from(to, r, c).start = *from(source, r, c).start;
}

/* The rows of a panel are padded with zeros to one vector, or to whole tiles. */
INLINE i64 padded(i64 columns) { return columns <= WIDTH ? WIDTH : round_up(columns, 3 * WIDTH); }

static void pack(Float *panel, i64 width, Strided source, i64 rows, i64 columns) {
  if (columns < width) memset(panel, 0, rows * width * sizeof(Float));
  copy((Strided){panel, width, 1}, source, rows, columns);
}

typedef enum { SUBTRACT, SOLVE, SOLVE_UNIT } Mode;

/* target -= the first `depth` columns of l, times as many rows of the panel. To solve, it goes on
 * through the triangle that follows those columns. */
INLINE void tile(const int rows, const int vectors, Mode mode, Strided l, const Float *panel,
                 Float *target, i64 width, i64 depth) {
  Numbers sums[TILE_ROWS][3];
  UNROLLED for (int r = 0; r < rows; r++)
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (Numbers){0};
  const Float *column = l.start;
  for (; depth > 0; depth--, column += l.column, panel += width)
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vectors; v++)
        sums[r][v] += column[r * l.row] * ((const Numbers *)panel)[v];
  UNROLLED for (int r = 0; r < rows; r++, column += l.column, target += width)
    UNROLLED for (int v = 0; v < vectors; v++) {
      Numbers x = ((Numbers *)target)[v] - sums[r][v];
      if (mode == SOLVE) x /= column[r * l.row];
      ((Numbers *)target)[v] = x;
      if (mode != SUBTRACT)
        UNROLLED for (int below = r + 1; below < rows; below++)
          sums[below][v] += column[below * l.row] * x;
    }
}

/* As `tile`, for any number of rows and the panel's whole width. */
static void substitute(Mode mode, Strided l, const Float *panel, Float *target, i64 width,
                       i64 depth, i64 count) {
  for (i64 row = 0, rows; row < count; row += rows, target += rows * width) {
    const Strided own = from(l, row, 0);
    const i64 known = mode == SUBTRACT ? depth : depth + row;
    rows = count - row >= TILE_ROWS ? TILE_ROWS : 1;
    if (width == WIDTH && rows > 1) tile(TILE_ROWS, 1, mode, own, panel, target, width, known);
    else if (width == WIDTH) tile(1, 1, mode, own, panel, target, width, known);
    else
      for (i64 c = 0; c < width; c += 3 * WIDTH)
        if (rows > 1) tile(TILE_ROWS, 3, mode, own, panel + c, target + c, width, known);
        else tile(1, 3, mode, own, panel + c, target + c, width, known);
  }
}

typedef struct {
  i64 matrix, row, column;
} Strides;

INLINE Strided matrix_of(Float *start, Strides strides, i64 matrix) {
  return (Strided){start + matrix * strides.matrix, strides.row, strides.column};
}

typedef struct {
  i64 batch, size, columns, is_unit;
  Strides in_l, in_b, in_x;
  Float *l, *b, *x;
} Solve;

TASK(solve_panels) {
  const Solve *p = arguments;
  const i64 panels = ceil_div(p->columns, BLOCK);
  Float *panel = (Float *)scratch;
  for (i64 item = begin; item < end; item++) {
    const i64 matrix = item / panels, first = item % panels * BLOCK;
    const i64 columns = min(BLOCK, p->columns - first), width = padded(columns);
    const Strided l = matrix_of(p->l, p->in_l, matrix), b = matrix_of(p->b, p->in_b, matrix);
    const Strided x = matrix_of(p->x, p->in_x, matrix);
    pack(panel, width, from(b, 0, first), p->size, columns);
    /* Leading rows of zeros stay so. That saves two thirds where b is a triangle too. */
    i64 zeros = 0;
    while (zeros < p->size * width && panel[zeros] == 0) zeros++;
    const i64 top = zeros / width;
    Float *rest = panel + top * width;
    substitute(p->is_unit ? SOLVE_UNIT : SOLVE, from(l, top, top), rest, rest, width, 0,
               p->size - top);
    copy(from(x, 0, first), (Strided){panel, width, 1}, p->size, columns);
  }
}

KERNEL(solve_lower, Solve, solve_panels, p->batch * ceil_div(p->columns, BLOCK),
       (p->size + 16) * p->size * padded(min(p->columns, BLOCK)) / WIDTH / 2)

typedef struct {
  i64 batch, size, room; /* `room` is what each matrix has of `panels`. */
  Strides in_a;
  Float *a, *l, *panels; /* Panel k holds the blocks left of l's diagonal block k, transposed. */
} Cholesky;

typedef struct {
  const Cholesky *cholesky;
  i64 column, count; /* Of blocks: the column to fill in, and the rows to visit below its top. */
} Sweep;

/* `square` has the upper triangle of a block. A pivot that is not positive leaves NaN. */
static void factor_square(Float *square, i64 width, i64 size, Strided l) {
  for (i64 j = 0; j < size; j++) {
    Float *row = square + j * width;
    const Float root = row[j] > 0 ? __builtin_sqrt(row[j]) : NAN;
    for (i64 c = 0; c < j; c++) *from(l, c, j).start = 0;
    *from(l, j, j).start = root;
    for (i64 c = j + 1; c < size; c++) *from(l, c, j).start = row[c] /= root;
    for (i64 r = j + 1; r < size; r++)
      for (i64 c = r / WIDTH * WIDTH; c < size; c += WIDTH)
        *(Numbers *)(square + r * width + c) -= row[r] * *(Numbers *)(row + c);
  }
}

/* Fills in a block of l. The first one of a column then factors the diagonal block beside it, so
 * that the next column need not wait for that. */
TASK(factor_blocks) {
  const Sweep *sweep = arguments;
  const Cholesky *p = sweep->cholesky;
  const i64 n = p->size, left = sweep->column * BLOCK;
  for (i64 item = begin; item < end; item++) {
    const i64 matrix = item / sweep->count, block = sweep->column + 1 + item % sweep->count;
    const i64 top = block * BLOCK, rows = min(BLOCK, n - top), width = padded(rows);
    const Strided a = matrix_of(p->a, p->in_a, matrix), l = {p->l + matrix * n * n, n, 1};
    Float *panel = p->panels + matrix * p->room + top * (top - BLOCK) / 2;
    if (block) {
      Float *target = panel + left * width;
      pack(target, width, turned(from(a, top, left)), BLOCK, rows);
      substitute(SOLVE, from(l, left, 0), panel, target, width, left, BLOCK);
      copy(from(l, top, left), (Strided){target, 1, width}, rows, BLOCK);
      for (i64 r = 0; r < BLOCK; r++) memset(from(l, left + r, top).start, 0, rows * sizeof(Float));
    }
    if (block > sweep->column + 1) continue;
    Float *square = (Float *)scratch;
    pack(square, width, turned(from(a, top, top)), rows, rows);
    if (block) substitute(SUBTRACT, from(l, top, 0), panel, square, width, top, rows);
    factor_square(square, width, rows, from(l, top, top));
  }
}

EXPORT void cholesky(const Cholesky *p) {
  const i64 blocks = ceil_div(p->size, BLOCK), side = min(p->size, BLOCK);
  for (i64 column = -1; column < blocks - 1; column++) {
    const Sweep sweep = {p, column, column < 0 ? 1 : blocks - 1 - column};
    const i64 cost = side * side * (8 + (column + 1) * BLOCK / WIDTH);
    tg_parallel(factor_blocks, &sweep, p->batch * sweep.count, cost);
  }
}
