/* Running sums and the best few along the middle axis of a plain (outer, length, inner) array.
 *
 * Compiled for one dtype: T, the Value that it is computed as, and its accumulator Total.
 */
#include "pool.h"
#include "vector.h"

#define COLUMNS 1024 /* Summed side by side. */

typedef struct {
  i64 outer, length, inner, count, descending;
  const T *x;
  void *y;
} Along;

TASK(scan_items) {
  const Along p = *(const Along *)arguments;
  for (i64 item = begin, strips = ceil_div(p.inner, COLUMNS); item < end; item++) {
    const i64 column = item % strips * COLUMNS, columns = min(COLUMNS, p.inner - column);
    const T *x = p.x + item / strips * p.length * p.inner + column;
    T *y = (T *)p.y + (x - p.x);
    if (p.inner == 1) {
      Total total = get(x);
      y[0] = x[0];
      for (i64 i = 1; i < p.length; i++) total += get(x + i), put(y + i, total);
      continue;
    }
    Total totals[COLUMNS];
    for (i64 i = 0; i < columns; i++) totals[i] = get(x + i), y[i] = x[i];
    for (i64 at = p.inner; at < p.length * p.inner; at += p.inner)
      INDEPENDENT for (i64 i = 0; i < columns; i++)
        totals[i] += get(x + at + i), put(y + at + i, totals[i]);
  }
}

KERNEL(scan, Along, scan_items, p->outer * ceil_div(p->inner, COLUMNS),
       4 * p->length * min(p->inner, COLUMNS))

/* A NaN is the largest. */
INLINE int beats(Value a, Value b, int descending) {
  return descending ? !(a <= b) & (b == b) : !(a >= b) & (a == a);
}

/* The heap holds positions, with the worst at its root. Of equal values, the later is worse. */
INLINE int is_worse(const Along *p, const T *x, i64 i, i64 j) {
  const Value a = get(x + i * p->inner), b = get(x + j * p->inner);
  return beats(b, a, p->descending) || (i > j && !beats(a, b, p->descending));
}

static void sink(const Along *p, const T *x, i64 *heap, i64 size, i64 at, i64 position) {
  for (i64 child; (child = 2 * at + 1) < size; at = child) {
    child += child + 1 < size && is_worse(p, x, heap[child + 1], heap[child]);
    if (!is_worse(p, x, heap[child], position)) break;
    heap[at] = heap[child];
  }
  heap[at] = position;
}

INLINE void keep_best(const Along *p, const T *x, i64 *heap, const int descending) {
  Value worst = get(x + *heap * p->inner);
  for (i64 i = p->count, length = p->length, step = p->inner; i < length; i++) {
    const Value value = get(x + i * step);
    if (__builtin_expect(descending ? !(value <= worst) : !(value >= worst), 0) &&
        beats(value, worst, descending)) {
      sink(p, x, heap, p->count, 0, i);
      worst = get(x + *heap * step);
    }
  }
}

/* The result is (outer, inner, count). */
TASK(top_items) {
  const Along *p = arguments;
  for (i64 item = begin; item < end; item++) {
    const T *x = p->x + item / p->inner * p->length * p->inner + item % p->inner;
    i64 *heap = (i64 *)p->y + item * p->count;
    for (i64 at = p->count - 1; at >= 0; at--) sink(p, x, heap, p->count, at, at);
    if (p->descending) keep_best(p, x, heap, 1);
    else keep_best(p, x, heap, 0);
    for (i64 size = p->count - 1; size > 0; size--) {
      const i64 last = heap[size];
      heap[size] = heap[0];
      sink(p, x, heap, size, 0, last);
    }
  }
}

KERNEL(top, Along, top_items, p->outer * p->inner, 4 * p->length + 64 * p->count)
