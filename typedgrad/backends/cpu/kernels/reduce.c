/* Reduces the middle axis of a plain (outer, length, inner) array.
 *
 * Compiled for one kind and dtype: T, the Value that it is computed as, its accumulator Total, and
 * one of SUM, MAX and MIN.
 */
#include "pool.h"
#include "vector.h"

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

#define STRIP 32     /* Running totals along a row, so that the loop vectorises. */
#define COLUMNS 1024 /* Reduced side by side. */

typedef struct {
  i64 outer, length, inner;
  i64 parts; /* Of the middle axis, each with a result of its own: (outer, parts, inner). */
  i64 wide;  /* Whether y holds Values, and not halves. */
  const T *x;
  void *y;
} Reduce;

/* Adjacent items, in a form that the compiler can vectorise a loop over. */
INLINE const Value *values_of(const T *x, i64 count, Value *room) {
#ifdef HALF
  EACH_VECTOR(i, left, count) store(room + i, load_some(x + i, left));
  return room;
#else
  return x;
#endif
}

INLINE void write_results(const Reduce *p, i64 at, const Total *totals, i64 count, Value *room) {
  Value *y = IS_HALF && !p->wide ? room : (Value *)p->y + at;
  for (i64 i = 0; i < count; i++) y[i] = totals[i];
#ifdef HALF
  if (y == room) copy_floats((T *)p->y + at, room, count);
#endif
}

INLINE Total reduce_row(const Value *x, i64 length) {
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
  Value *room = (Value *)scratch;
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
    const i64 result = (at[0] * p->parts + at[1]) * inner + column;
    if (inner == 1) {
      Total total = 0;
      for (i64 done = 0, piece = IS_HALF ? 4 * COLUMNS : length; done < length; done += piece) {
        const i64 count = min(piece, length - done);
        const Total some = reduce_row(values_of(x + done, count, room), count);
        total = done ? COMBINE(total, some) : some;
      }
      write_results(p, result, &total, 1, room);
      continue;
    }
    Total totals[COLUMNS];
    const Value *firsts = values_of(x, columns, room);
    for (i64 i = 0; i < columns; i++) totals[i] = START(firsts[i]);
    /* Short rows of halves are widened many at a time. */
    const i64 most = IS_HALF ? max(1, COLUMNS / inner) : length;
    for (i64 row = 0; row < length; row += most) {
      i64 rows = min(most, length - row);
      const Value *values = values_of(x + row * inner, rows * columns, room);
      for (; rows; rows--, values += inner)
        INDEPENDENT for (i64 i = 0; i < columns; i++) totals[i] = COMBINE(totals[i], values[i]);
    }
    write_results(p, result, totals, columns, room);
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
    Value best = get(x);
    i64 found = 0;
    for (i64 i = 1; i < p->length && best == best; i++) {
      const Value value = get(x + i * inner);
      if (BEATS(value, best) | (value != value)) best = value, found = i;
    }
    ((i64 *)p->y)[item] = found;
  }
}

KERNEL(arg_reduce, Reduce, find_items, p->outer * p->inner, 4 * p->length)
#endif
