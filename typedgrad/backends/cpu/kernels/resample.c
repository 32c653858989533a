/* Resizes channels-last images: each pixel is a weighted sum, with weights that are the product of
 * one down and one across. The gradient is the same, with transposed tables. */
#include "pool.h"
#include "vector.h"
#include "window.h"

typedef struct {
  i64 source;
  f64 weight;
} Share;

/* Position i takes the shares from starts[i] up to starts[i + 1]. */
typedef struct {
  const i64 *starts;
  const Share *shares;
} Table;

typedef struct {
  i64 batch, channels;
  Pair source, target;
  Table down, across;
  const Item *x;
  Item *y;
} Resample;

INLINE void blend(const int vectors, const Resample *p, const Item *x, Item *y, Pair at, i64 left) {
  const Share *first = p->across.shares + p->across.starts[at.x];
  const Share *last = p->across.shares + p->across.starts[at.x + 1];
  Vector totals[4] = {{0}};
  for (i64 i = p->down.starts[at.y]; i < p->down.starts[at.y + 1]; i++) {
    const Share down = p->down.shares[i];
    for (const Share *across = first; across < last; across++) {
      const Item *pixel = x + (down.source * p->source.x + across->source) * p->channels;
      const f32 weight = down.weight * across->weight;
      UNROLLED for (int v = 0; v < vectors; v++)
        totals[v] += weight * load_some(pixel + v * LANES, left);
    }
  }
  UNROLLED for (int v = 0; v < vectors; v++) store_some(y + v * LANES, totals[v], left);
}

TASK(blend_rows) {
  const Resample own = *(const Resample *)arguments, *p = &own;
  for (i64 row = begin; row < end; row++) {
    const Item *x = p->x + row / p->target.y * area(p->source) * p->channels;
    Item *y = p->y + row * p->target.x * p->channels;
    for (Pair at = {row % p->target.y, 0}; at.x < p->target.x; at.x++, y += p->channels) {
      i64 c = 0;
      for (; c + 4 * LANES <= p->channels; c += 4 * LANES) blend(4, p, x + c, y + c, at, LANES);
      for (; c < p->channels; c += LANES) blend(1, p, x + c, y + c, at, p->channels - c);
    }
  }
}

KERNEL(resample, Resample, blend_rows, p->batch * p->target.y,
       max(p->target.x, p->source.x) * (p->channels + 32) * 2)
