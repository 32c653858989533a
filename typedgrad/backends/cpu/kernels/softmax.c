/* The softmax of the rows of (rows, width), its logarithm, and cross-entropy. */
#include "pool.h"
#include "vector.h"

typedef struct {
  i64 rows, width, log;
  const Item *x; /* Going backward, the forward result. */
  Item *y;
  const Item *gy;
} Softmax;

INLINE f64 sum_of_odds(const Item *x, i64 width, f32 top) {
  return SUM_OVER(i, left, width, vector_odds(load_some(x + i, left) - top));
}

INLINE int is_kept(i64 position) { return !IS_HALF || position < SCRATCH_FLOATS; }

TASK(softmax_rows) {
  const Softmax p = *(const Softmax *)arguments;
  for (i64 row = begin; row < end; row++) {
    const Item *x = p.x + row * p.width;
    const f32 top = max_floats(x, p.width);
    Item *y = p.y + row * p.width;
    if (p.log) {
      const f32 shift = __builtin_logf(sum_of_odds(x, p.width, top));
      EACH_VECTOR(i, left, p.width) store_some(y + i, load_some(x + i, left) - top - shift, left);
      continue;
    }
    /* The odds wait in f32. Those that find no room are computed again. */
    f32 *kept = IS_HALF ? scratch : (f32 *)y;
    const f32 scale = 1 / (f32)SUM_OVER(i, left, p.width, ({
      const Vector odds = vector_exp(load_some(x + i, left) - top);
      if (is_kept(i)) store_some(kept + i, odds, left);
      odds;
    }));
    EACH_VECTOR(i, left, p.width) {
      const Vector odds = is_kept(i) ? load_some(kept + i, left)
                                     : vector_exp(load_some(x + i, left) - top);
      store_some(y + i, odds * scale, left);
    }
  }
}

TASK(softmax_grad_rows) {
  const Softmax p = *(const Softmax *)arguments;
  for (i64 at = begin * p.width; at < end * p.width; at += p.width) {
    const Item *y = p.x + at, *gy = p.gy + at;
    if (get(y) != get(y) && are_zeros(gy, p.width)) {
      clear_floats(p.y + at, p.width);
      continue;
    }
    const f32 sum = SUM_OVER(i, left, p.width,
                             load_some(gy + i, left) * (p.log ? splat(1) : load_some(y + i, left)));
    EACH_VECTOR(i, left, p.width) {
      const Vector g = load_some(gy + i, left), result = load_some(y + i, left);
      store_some(p.y + at + i, p.log ? g - vector_odds(result) * sum : (g - sum) * result, left);
    }
  }
}

KERNEL(softmax, Softmax, softmax_rows, p->rows, 3 * p->width + 64)
KERNEL(softmax_grad, Softmax, softmax_grad_rows, p->rows, 3 * p->width + 32)

typedef struct {
  i64 rows, width, ignored, gy_step;
  const Item *x;
  const i64 *labels;
  f32 *y;       /* The losses. */
  f32 *moments; /* For each row: its maximum, and 1 / the sum of its odds. */
  const f32 *gy;
  Item *gx;
} CrossEntropy;

INLINE i64 label_of(const CrossEntropy *p, i64 row) {
  return max(0, min(p->labels[row], p->width - 1));
}

TASK(loss_rows) {
  const CrossEntropy *p = arguments;
  for (i64 row = begin; row < end; row++) {
    p->y[row] = 0;
    if (p->labels[row] == p->ignored) continue;
    const Item *x = p->x + row * p->width;
    const f32 top = max_floats(x, p->width), sum = sum_of_odds(x, p->width, top);
    p->moments[2 * row] = top, p->moments[2 * row + 1] = 1 / sum;
    p->y[row] = __builtin_logf(sum) - (get(x + label_of(p, row)) - top);
  }
}

TASK(loss_grad_rows) {
  const CrossEntropy *p = arguments;
  for (i64 row = begin; row < end; row++) {
    const Item *x = p->x + row * p->width;
    Item *gx = p->gx + row * p->width;
    if (p->labels[row] == p->ignored || p->gy[row * p->gy_step] == 0) {
      clear_floats(gx, p->width);
      continue;
    }
    const f32 g = p->gy[row * p->gy_step], top = p->moments[2 * row];
    const f32 scale = g * p->moments[2 * row + 1];
    const i64 label = label_of(p, row);
    EACH_VECTOR(i, left, p->width)
      store_some(gx + i, vector_odds(load_some(x + i, left) - top) * scale, left);
    /* The difference is small where the model is right, so it is taken before rounding. */
    put(gx + label, vector_odds(splat(get(x + label) - top))[0] * scale - g);
  }
}

KERNEL(cross_entropy, CrossEntropy, loss_rows, p->rows, 2 * p->width + 64)
KERNEL(cross_entropy_grad, CrossEntropy, loss_grad_rows, p->rows, 2 * p->width + 32)
