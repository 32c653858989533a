/* Batch normalisation of the columns of (rows, channels). */
#include "columns.h"

typedef struct {
  f64 eps;
  Columns columns;
  const Item *weight, *bias;
  f32 *variance;
  Item *weight_grad, *bias_grad;
} BatchNorm;

TASK(sum_parts) {
  for (i64 part = begin; part < end; part++) sum_part(arguments, part);
}

TASK(apply_rows) { apply(arguments, begin, end); }

static void sum_all(const Columns *p) {
  tg_parallel(sum_parts, p, p->parts, p->rows / p->parts * p->channels);
  add_parts(p);
}

EXPORT void forward(const BatchNorm *norm) {
  const Columns *p = &norm->columns;
  sum_all(p);
  for (i64 c = 0; c < p->channels; c++) {
    const f64 shift = p->sums[c] / p->rows, mean = get(p->x + c) + shift;
    const f64 variance = p->sums[p->channels + c] / p->rows - shift * shift;
    p->mean[c] = mean, norm->variance[c] = variance < 0 ? 0 : variance;
    const f64 weight = norm->weight ? get(norm->weight + c) : 1;
    const f64 scale = weight / __builtin_sqrt(norm->variance[c] + norm->eps);
    p->factors[c] = scale;
    const f32 bias = norm->bias ? get(norm->bias + c) : 0;
    p->factors[p->channels + c] = bias - (mean - p->mean[c]) * scale;
  }
  tg_parallel(apply_rows, p, p->rows, p->channels);
}

EXPORT void backward(const BatchNorm *norm) {
  const Columns *p = &norm->columns;
  sum_all(p);
  for (i64 c = 0; c < p->channels; c++) {
    const f64 spread = 1 / __builtin_sqrt(norm->variance[c] + norm->eps);
    const f64 scale = (norm->weight ? get(norm->weight + c) : 1) * spread;
    const f64 bias_grad = p->sums[c], weight_grad = p->sums[p->channels + c] * spread;
    put(norm->bias_grad + c, bias_grad), put(norm->weight_grad + c, weight_grad);
    p->factors[c] = -scale * spread * weight_grad / p->rows;
    p->factors[p->channels + c] = -scale * bias_grad / p->rows;
    p->factors[2 * p->channels + c] = scale;
  }
  if (p->y) tg_parallel(apply_rows, p, p->rows, 2 * p->channels);
}
