/* The two passes over (rows, channels) that batch norm and group norm share. */
#pragma once
#include "pool.h"
#include "vector.h"

typedef struct {
  i64 rows, channels, parts;
  const Item *x, *gy; /* Going forward, gy is absent. */
  Item *y;            /* Or, going backward, the gradient of x, which may be absent. */
  f32 *mean;
  f64 *sums;    /* (parts, 2, channels) */
  f32 *factors; /* (3, channels) */
} Columns;

#define BLOCK 32 /* So many rows are summed in f32, and the blocks in f64. */

/* Forward, sums d and d * d, where d is the distance from the first row. Within a block, distances
 * are first taken from its own mean, so that nothing cancels in f32.
 * Backward, sums gy and gy * (x - mean). */
HELPER void sum_part(const Columns *p, i64 part) {
  const i64 channels = p->channels;
  f64 *firsts = p->sums + 2 * part * channels, *seconds = firsts + channels;
  memset(firsts, 0, 2 * channels * sizeof(f64));
  const i64 last = share(p->rows, part + 1, p->parts);
  for (i64 row = share(p->rows, part, p->parts); row < last; row += BLOCK)
    for (i64 start = 0; start < channels; start += 256) {
      const i64 rows = min(BLOCK, last - row), width = min(256, channels - start);
      const i64 at = row * channels + start;
      _Alignas(64) f32 origin[256], centre[256], first[256], second[256];
      EACH_VECTOR(c, left, width) {
        const Item *x = p->x + at + c;
        Vector middle = {0}, a = {0}, b = {0};
        if (p->gy) {
          middle = load_some(p->mean + start + c, left);
        } else {
          for (i64 r = 0; r < rows; r += 4) middle += load_some(x + r * channels, left);
          middle *= 1.0f / ceil_div(rows, 4);
        }
        for (i64 r = 0; r < rows; r++) {
          const Vector distance = load_some(x + r * channels, left) - middle;
          const Vector other = p->gy ? load_some(p->gy + at + c + r * channels, left) : distance;
          __builtin_prefetch(x + (r + BLOCK) * channels);
          if (p->gy) __builtin_prefetch(p->gy + at + c + (r + BLOCK) * channels);
          a += other, b += other * distance;
        }
        store(centre + c, middle), store(first + c, a), store(second + c, b);
      }
      if (p->gy) copy_floats(origin, p->mean + start, width);
      else copy_floats(origin, p->x + start, width);
      INDEPENDENT for (i64 c = 0; c < width; c++) {
        const f64 shift = (f64)centre[c] - origin[c];
        firsts[start + c] += first[c] + rows * shift;
        seconds[start + c] += second[c] + shift * (2.0 * first[c] + rows * shift);
      }
    }
}

HELPER void add_parts(const Columns *p) {
  for (i64 part = 1; part < p->parts; part++)
    INDEPENDENT for (i64 c = 0; c < 2 * p->channels; c++)
      p->sums[c] += p->sums[2 * part * p->channels + c];
}

/* y = (x - mean) * factors[0] + factors[1], and going backward, + gy * factors[2]. */
HELPER void apply(const Columns *columns, i64 begin, i64 end) {
  const Columns p = *columns;
  for (i64 at = begin * p.channels; at < end * p.channels; at += p.channels)
    EACH_VECTOR(c, left, p.channels) {
      const Vector distance = load_some(p.x + at + c, left) - load_some(p.mean + c, left);
      Vector y = distance * load_some(p.factors + c, left) +
                 load_some(p.factors + p.channels + c, left);
      if (p.gy)
        y += load_some(p.gy + at + c, left) * load_some(p.factors + 2 * p.channels + c, left);
      store_some(p.y + at + c, y, left);
    }
}
