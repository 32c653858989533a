/* Sums over the differences between two sets of points, in the type T. For each item of a batch:
 *
 *   squares: y[row][column] = sum over k of (across[k][column] - own[row][k]) ** 2
 *   pulls:   y[row][column] = sum over k of (across[row][column] - own[row][k]) * weights[k][column]
 *
 * The columns are padded to whole vectors.
 */
#include "pool.h"
#include "vector.h"

#define ROWS 8
#define COLUMNS ((i64)(sizeof(Vector) / sizeof(T)))

typedef T Columns __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(T)), may_alias));
#define AT(array, line) (*(Columns *)((array) + (line) * p->width + column))

typedef struct {
  i64 batch, rows, depth, width;
  const T *own, *across, *weights;
  T *y;
} Sums;

INLINE void tiles(const int is_weighted, const Sums *p, i64 begin, i64 end) {
  const i64 down = ceil_div(p->rows, ROWS), along = p->width / COLUMNS;
  for (i64 tile = begin; tile < end; tile++) {
    const i64 item = tile / down / along, column = tile / down % along * COLUMNS;
    i64 rows[ROWS]; /* A last tile that is not full repeats its last row. */
    Columns totals[ROWS] = {{0}};
    UNROLLED for (int r = 0; r < ROWS; r++)
      rows[r] = item * p->rows + min(tile % down * ROWS + r, p->rows - 1);
    for (i64 k = 0; k < p->depth; k++) {
      const Columns shared = AT(is_weighted ? p->weights : p->across, item * p->depth + k);
      UNROLLED for (int r = 0; r < ROWS; r++) {
        const Columns others = is_weighted ? AT(p->across, rows[r]) : shared;
        const Columns difference = others - p->own[rows[r] * p->depth + k];
        totals[r] += difference * (is_weighted ? shared : difference);
      }
    }
    UNROLLED for (int r = 0; r < ROWS; r++) AT(p->y, rows[r]) = totals[r];
  }
}

TASK(square_tiles) { tiles(0, arguments, begin, end); }
TASK(pull_tiles) { tiles(1, arguments, begin, end); }

#define TILES (p->batch * ceil_div(p->rows, ROWS) * (p->width / COLUMNS))
KERNEL(squares, Sums, square_tiles, TILES, (p->depth + 8) * ROWS * 4)
KERNEL(pulls, Sums, pull_tiles, TILES, (p->depth + 8) * ROWS * 4)
