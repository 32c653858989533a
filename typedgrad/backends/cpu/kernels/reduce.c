/* Reduces the middle axis of a plain (outer, length, inner) array.
 *
 * Compiled for one kind and dtype: T, its accumulator Total, and one of SUM, MAX and MIN.
 */
#include "pool.h"

#if defined SUM
#define COMBINE(total, x) ((total) + (x))
#define START(first) 0
#else
#ifdef MAX
#define BEATS(x, best) ((x) > (best))
#else
#define BEATS(x, best) ((x) < (best))
#endif
#define COMBINE(total, x) ((BEATS(x, total) | ((x) != (x))) ? (x) : (total))
#define START(first) (first)
#endif

#define STRIP 32    /* Running totals along a row, so that the loop vectorises. */
#define COLUMNS 1024/* Reduced side by side. */

typedef struct {
  i64 outer, length, inner;
  i64 parts; /* Of the middle axis, each with a result of its own: (outer, parts, inner). */
  const T *x;
  void *y;
} Reduce;

INLINE T reduce_row(const T *x, i64 length) {
  Total total = START(x[0]);
  i64 done = 0;
  if (length >= 2 * STRIP) {
    Total totals[STRIP];
    for (int i = 0; i < STRIP; i++) totals[i] = x[i];
    for (done = STRIP; done + STRIP <= length; done += STRIP)
      _Pragma("GCC unroll 4") for (int i = 0; i < STRIP; i++)
        totals[i] = COMBINE(totals[i], x[done + i]);
    for (int half = STRIP / 2; half; half /= 2)
      for (int i = 0; i < half; i++) totals[i] = COMBINE(totals[i], totals[i + half]);
    total = totals[0];
  }
  for (; done < length; done++) total = COMBINE(total, x[done]);
  return total;
}

TASK(reduce_items) {
  const Reduce *p = arguments;
  const i64 inner = p->inner, counts[] = {p->outer, p->parts, ceil_div(inner, COLUMNS)};
  i64 at[3];
  locate(at, counts, 3, begin);
  for (i64 item = begin; item < end; item++, advance(at, counts, 3)) {
    i64 first = 0, length = p->length;
    if (p->parts > 1) {
      first = share(p->length, at[1], p->parts);
      length = share(p->length, at[1] + 1, p->parts) - first;
    }
    const i64 column = at[2] * COLUMNS, columns = min(COLUMNS, inner - column);
    const T *x = p->x + (at[0] * p->length + first) * inner + column;
    T *y = (T *)p->y + (at[0] * p->parts + at[1]) * inner + column;
    if (inner == 1) {
      *y = reduce_row(x, length);
      continue;
    }
    Total totals[COLUMNS];
    for (i64 i = 0; i < columns; i++) totals[i] = START(x[i]);
    for (i64 row = 0; row < length; row++, x += inner)
      INDEPENDENT for (i64 i = 0; i < columns; i++) totals[i] = COMBINE(totals[i], x[i]);
    for (i64 i = 0; i < columns; i++) y[i] = totals[i];
  }
}

KERNEL(reduce, Reduce, reduce_items, p->outer * p->parts * ceil_div(p->inner, COLUMNS),
       p->length / p->parts * min(p->inner, COLUMNS) + 8)

#ifdef BEATS
TASK(find_items) {
  const Reduce *p = arguments;
  const i64 inner = p->inner, counts[] = {p->outer, inner};
  i64 at[2];
  locate(at, counts, 2, begin);
  for (i64 item = begin; item < end; item++, advance(at, counts, 2)) {
    const T *x = p->x + at[0] * p->length * inner + at[1];
    T best = x[0];
    i64 found = 0;
    for (i64 i = 1; i < p->length && best == best; i++) {
      const T value = x[i * inner];
      if (BEATS(value, best) | (value != value)) best = value, found = i;
    }
    ((i64 *)p->y)[item] = found;
  }
}

KERNEL(arg_reduce, Reduce, find_items, p->outer * p->inner, 4 * p->length)
#endif
