/* Gathers, scatters and selections of items of the type T. */
#include "pool.h"
#include "vector.h"

/* What a scatter leaves in a place. A NaN wins MAX and MIN. */
#if defined ADD
#define COMBINE(old, new) ((old) + (new))
#elif defined MAX
#define COMBINE(old, new) (get(&old) > get(&new) || get(&old) != get(&old) ? (old) : (new))
#elif defined MIN
#define COMBINE(old, new) (get(&old) < get(&new) || get(&old) != get(&old) ? (old) : (new))
#else
#define COMBINE(old, new) (new)
#endif

#define SPAN 4096 /* Items of one row that are gathered in one go. */

typedef struct {
  i64 length, step; /* Of the indexed axis of the table. */
  i64 rows, columns, table_column, index_column, value_column, rank;
  /* The sizes that rows and their spans are counted in; the strides along those of the table, the
   * index and the values; then the three addresses. */
  i64 rest[];
} Indexing;

INLINE void visit_span(const Indexing p, T *table, const i64 *index, T *values, i64 columns,
                       const int gathering) {
  if (p.index_column || p.table_column != 1 || p.value_column != 1) {
    for (i64 i = 0; i < columns; i++) {
      T *place = table + i * p.table_column + clamped(index[i * p.index_column], p.length) * p.step;
      if (gathering) values[i * p.value_column] = *place;
      else *place = COMBINE(*place, values[i * p.value_column]);
    }
    return;
  }
  table += clamped(*index, p.length) * p.step;
  if (!gathering) {
    INDEPENDENT for (i64 i = 0; i < columns; i++) table[i] = COMBINE(table[i], values[i]);
  } else if (columns > 256) {
    memcpy(values, table, columns * sizeof(T));
  } else { /* Too short to repay a call. */
    __builtin_prefetch((char *)table + 1024);
    INDEPENDENT for (i64 i = 0; i < columns; i++) values[i] = table[i];
  }
}

/* 1 or -1 for indices that count up or down within the table, and otherwise 0. */
INLINE i64 direction_of(const Indexing p, const i64 *index) {
  const i64 first = *index, last = index[(p.columns - 1) * p.index_column];
  const i64 direction = last > first ? 1 : -1;
  if (min(first, last) < 0 || max(first, last) >= p.length) return 0;
  for (i64 i = 1; i < p.columns; i++)
    if (index[i * p.index_column] != first + i * direction) return 0;
  return direction;
}

/* Rows that share such indices are copied whole or mirrored, as for a crop with a flip. */
INLINE void copy_rows(T *to, i64 to_row, const T *from, i64 from_row, i64 rows, i64 columns,
                      i64 direction) {
  for (; rows; rows--, to += to_row, from += from_row) {
    __builtin_prefetch((char *)from + 1024);
    if (direction > 0) {
      INDEPENDENT for (i64 i = 0; i < columns; i++) to[i] = from[i];
    } else {
      INDEPENDENT for (i64 i = 0; i < columns; i++) to[i] = from[-i];
    }
  }
}

INLINE void visit(const Indexing *p, i64 begin, i64 end, const int gathering) {
  const i64 rank = p->rank, *sizes = p->rest;
  const i64 *steps[] = {sizes + rank, sizes + 2 * rank, sizes + 3 * rank};
  void *const *arrays = (void *const *)(sizes + 4 * rank);
  /* Rows of one span go in runs along the axis before them. */
  const i64 axis = rank > 1 && sizes[rank - 1] == 1 ? rank - 2 : rank - 1;
  const Indexing own = *p;
  i64 position[rank];
  locate(position, sizes, rank, begin);
  for (i64 item = begin; item < end; position[axis]--, advance(position, sizes, rank)) {
    T *table = (T *)arrays[0] + offset_of(position, steps[0], rank);
    const i64 *index = (i64 *)arrays[1] + offset_of(position, steps[1], rank);
    T *values = (T *)arrays[2] + offset_of(position, steps[2], rank);
    const i64 run = min(end - item, sizes[axis] - position[axis]);
    const i64 table_step = steps[0][axis], index_step = steps[1][axis], value_step = steps[2][axis];
    const i64 shrink = axis == rank - 1 ? SPAN : 0;
    const int are_alike = gathering && !shrink && !index_step && own.index_column &&
                          !own.table_column && own.step == 1 && own.value_column == 1;
    const i64 direction = are_alike ? direction_of(own, index) : 0;
    if (direction)
      copy_rows(values, value_step, table + *index, table_step, run, own.columns, direction);
    else
      for (i64 i = 0, left = own.columns - position[rank - 1] * SPAN; i < run; i++, left -= shrink)
        visit_span(own, table + i * table_step, index + i * index_step, values + i * value_step,
                   min(SPAN, left), gathering);
    item += run, position[axis] += run;
  }
}

TASK(gather_spans) { visit(arguments, begin, end, 1); }

KERNEL(gather, Indexing, gather_spans, p->rows * ceil_div(p->columns, SPAN),
       16 + min(p->columns, SPAN) * (p->index_column ? 4 : 1))

/* On one thread, so that sums are taken in one order, and the last value stays. */
EXPORT void scatter(const Indexing *p) { visit(p, 0, p->rows * ceil_div(p->columns, SPAN), 0); }

#ifndef HALF /* Halves are selected as u16. */
typedef struct {
  i64 size, parts;
  const bool_ *mask;
  i64 *starts; /* Where each part's selection begins, and then the total. */
  const T *x;  /* NULL selects the positions. */
  T *y;
} Selection;

TASK(count_parts) {
  const Selection *p = arguments;
  for (i64 part = begin; part < end; part++) {
    u32 count = 0;
    const i64 last = share(p->size, part + 1, p->parts);
    for (i64 i = share(p->size, part, p->parts); i < last; i++) count += p->mask[i] != 0;
    p->starts[part + 1] = count;
  }
}

EXPORT void count_selected(const Selection *p) {
  tg_parallel(count_parts, p, p->parts, p->size / p->parts / 4);
  p->starts[0] = 0;
  for (i64 part = 0; part < p->parts; part++) p->starts[part + 1] += p->starts[part];
}

TASK(select_parts) {
  const Selection *p = arguments;
  const bool_ *mask = p->mask;
  const T *x = p->x;
  T *y = p->y + p->starts[begin], *const full = p->y + p->starts[end];
  const i64 last = share(p->size, end, p->parts);
  i64 i = share(p->size, begin, p->parts);
  /* Writes every item and keeps some, so that there is no branch to mispredict. */
#define KEEP(item) (*y = (item), y += mask[i] != 0, i++)
  while (x && full - y >= 8 && last - i >= 8)
    UNROLLED for (int turn = 0; turn < 8; turn++) KEEP(x[i]);
  while (!x && full - y >= 8 && last - i >= 8)
    UNROLLED for (int turn = 0; turn < 8; turn++) KEEP((T)i);
  while (i < last && y < full) KEEP(x ? x[i] : (T)i);
}

KERNEL(select_items, Selection, select_parts, p->parts, 2 * p->size / p->parts)
#endif
