/* One formula's loop on many rows of arrays, as one job: an optimizer's step on all parameters.
 *
 * The arrays of a row lie alike and without gaps. The loop reads them all, and writes all but the
 * first.
 */
#include "pool.h"

#define TILE 2048 /* As in repeats.py. */

typedef void Loop(i64 count, char *const *arrays, const Word *scalars);

typedef struct {
  Loop *loop;
  i64 rows, arrays, item_bytes, scalars, tiles, cost;
  i64 rest[]; /* The items of each row; the scalars; the addresses, row by row. */
} Update;

TASK(update_tiles) {
  const Update *p = arguments;
  const Word *scalars = (const Word *)(p->rest + p->rows), *addresses = scalars + p->scalars;
  char *arrays[2 * p->arrays - 1];
  for (i64 row = 0, first = 0; first < end; first += ceil_div(p->rest[row++], TILE)) {
    const i64 start = max(begin - first, 0) * TILE, stop = min((end - first) * TILE, p->rest[row]);
    if (start >= stop) continue;
    for (i64 i = 0; i < p->arrays; i++) {
      arrays[i] = addresses[row * p->arrays + i].address + start * p->item_bytes;
      if (i) arrays[p->arrays - 1 + i] = arrays[i];
    }
    p->loop(stop - start, arrays, scalars);
  }
}

KERNEL(update, Update, update_tiles, p->tiles, p->cost)
