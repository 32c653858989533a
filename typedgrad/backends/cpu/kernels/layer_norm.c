/* Layer and RMS normalisation of the rows of (rows, width). The latter takes the mean as 0. */
#include "pool.h"
#include "vector.h"

typedef struct {
  i64 rows, width, parts, centred;
  f64 eps;
  const Item *x, *weight, *bias;
  Item *y;      /* Or, going backward, the gradient of x. */
  f32 *moments; /* For each row: its mean, what rounding took from that, and 1 / deviation. */
  const Item *gy;
  f32 *totals; /* The gradients of the weight and the bias: (parts, 2, width). May be absent. */
} LayerNorm;

#define NORMAL(i, left) ((load_some(x + i, left) - mean - rest) * spread)

TASK(forward_rows) {
  const LayerNorm p = *(const LayerNorm *)arguments;
  const f64 each = 1.0 / p.width;
  for (i64 row = begin; row < end; row++) {
    const Item *x = p.x + row * p.width;
    f32 mean = 0, rest = 0;
    if (p.centred) {
      mean = SUM_OVER(i, left, p.width, load_some(x + i, left)) * each;
      rest = SUM_OVER(i, left, p.width, load_some(x + i, left) - mean) * each;
    }
    const f32 variance = each * SUM_OVER(i, left, p.width, ({
      const Vector distance = load_some(x + i, left) - mean - rest;
      distance * distance;
    }));
    const f32 spread = 1 / __builtin_sqrtf(variance + (f32)p.eps);
    p.moments[3 * row] = mean, p.moments[3 * row + 1] = rest, p.moments[3 * row + 2] = spread;
    EACH_VECTOR(i, left, p.width) {
      const Vector y = NORMAL(i, left) * load_or(p.weight, i, left, 1);
      store_some(p.y + row * p.width + i, y + load_or(p.bias, i, left, 0), left);
    }
  }
}

#define SCALED(i, left) (load_some(gy + i, left) * load_or(p.weight, i, left, 1))

TASK(backward_parts) {
  const LayerNorm p = *(const LayerNorm *)arguments;
  const f64 each = 1.0 / p.width;
  for (i64 part = begin; part < end; part++) {
    f32 *totals = p.totals ? p.totals + 2 * part * p.width : NULL;
    if (totals) clear_floats(totals, 2 * p.width);
    const i64 last = share(p.rows, part + 1, p.parts);
    for (i64 row = share(p.rows, part, p.parts); row < last; row++) {
      const Item *x = p.x + row * p.width, *gy = p.gy + row * p.width;
      const f32 *own = p.moments + 3 * row, mean = own[0], rest = own[1], spread = own[2];
      if (!(spread > 0) && are_zeros(gy, p.width)) {
        clear_floats(p.y + row * p.width, p.width);
        continue;
      }
      const f32 shift = p.centred ? SUM_OVER(i, left, p.width, SCALED(i, left)) * each : 0;
      const f32 slope = SUM_OVER(i, left, p.width, SCALED(i, left) * NORMAL(i, left)) * each;
      EACH_VECTOR(i, left, p.width) {
        const Vector normal = NORMAL(i, left), g = load_some(gy + i, left);
        const Vector gx = (SCALED(i, left) - shift - normal * slope) * spread;
        store_some(p.y + row * p.width + i, gx, left);
        if (!totals) continue;
        store_some(totals + i, load_some(totals + i, left) + g * normal, left);
        store_some(totals + p.width + i, load_some(totals + p.width + i, left) + g, left);
      }
    }
  }
}

KERNEL(forward, LayerNorm, forward_rows, p->rows, 2 * p->width + 64)
KERNEL(backward, LayerNorm, backward_parts, p->parts, p->rows / p->parts * (3 * p->width + 64))
