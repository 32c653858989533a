/* A scatter that adds halves. Adding them one by one would round each time, and a long sum would
 * stop growing, so the values for each place are chained, summed in f32 and written once. */
#include "vector.h"

#define BLOCK 64 /* So many values are summed apart, which keeps long sums accurate. */

/* The index is the same along the columns. */
typedef struct {
  i64 length, step;                  /* Of the indexed axis of the table. */
  i64 count, index_step, value_step; /* Of that axis in the index and the values. */
  i64 rows, columns, table_column, value_column, rank;
  /* The sizes that rows are counted in; the strides along those of the table, the index and the
   * values; their addresses; then room for `length` and for `count` positions. */
  i64 rest[];
} Accumulation;

INLINE Vector load_strided(const Item *from, i64 step, i64 count) {
  if (step == 1) return load_some(from, count);
  Vector x = {0};
  for (i64 lane = 0; lane < min(count, LANES); lane++) x[lane] = get(from + lane * step);
  return x;
}

static void add_chain(const Accumulation *p, Item *place, const Item *values, const i64 *next,
                      i64 first) {
  EACH_VECTOR(c, left, p->columns) {
    Item *to = place + c * p->table_column;
    const Item *from = values + c * p->value_column;
    Vector total = load_strided(to, p->table_column, left);
    for (i64 i = first; i >= 0;) {
      Vector some = {0};
      for (int turn = 0; turn < BLOCK && i >= 0; turn++, i = next[i])
        some += load_strided(from + i * p->value_step, p->value_column, left);
      total += some;
    }
    if (p->table_column == 1) store_some(to, total, left);
    else
      for (i64 lane = 0; lane < min(left, LANES); lane++)
        put(to + lane * p->table_column, total[lane]);
  }
}

EXPORT void accumulate(const Accumulation *p) {
  const i64 rank = p->rank, *sizes = p->rest;
  void *const *arrays = (void *const *)(sizes + 4 * rank);
  i64 *first = arrays[3], *next = arrays[4], position[rank];
  locate(position, sizes, rank, 0);
  for (i64 row = 0; row < p->rows; row++, advance(position, sizes, rank)) {
    Item *table = (Item *)arrays[0] + offset_of(position, sizes + rank, rank);
    const i64 *index = (i64 *)arrays[1] + offset_of(position, sizes + 2 * rank, rank);
    const Item *values = (Item *)arrays[2] + offset_of(position, sizes + 3 * rank, rank);
#define PLACE(i) clamped(index[(i) * p->index_step], p->length)
    for (i64 i = 0; i < p->count; i++) first[PLACE(i)] = -1;
    for (i64 i = p->count - 1; i >= 0; i--) next[i] = first[PLACE(i)], first[PLACE(i)] = i;
    for (i64 i = 0; i < p->count; i++)
      if (first[PLACE(i)] == i) add_chain(p, table + PLACE(i) * p->step, values, next, i);
  }
}
