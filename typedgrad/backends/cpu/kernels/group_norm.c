/* Group normalisation of (batch, rows, channels), or of planes: (batch, channels, rows). */
#include "columns.h"

typedef struct {
  f64 eps;
  i64 batch, groups, in_planes;
  /* Of the first image. Each mean is followed by what rounding took from it, and 1 / deviation. */
  Columns first;
  const Item *weight, *bias;
  f32 *totals; /* The gradients of the weight and the bias: (batch, 2, channels). */
} GroupNorm;

static Columns image_of(const GroupNorm *p, i64 image) {
  Columns c = p->first;
  const i64 at = image * c.rows * c.channels, own = image * c.channels;
  c.x += at, c.y += at, c.mean += 3 * own, c.factors += 3 * own, c.sums += 2 * c.parts * own;
  if (c.gy) c.gy += at;
  return c;
}

INLINE f64 weight_of(const GroupNorm *p, i64 c) { return p->weight ? get(p->weight + c) : 1; }

/* The first value of a channel, from which its distances are taken. */
INLINE f32 origin_of(const GroupNorm *p, const Columns *own, i64 c) {
  return get(own->x + c * (p->in_planes ? own->rows : 1));
}

static void settle_forward(const GroupNorm *p, const Columns *own, i64 first, i64 last) {
  const i64 channels = own->channels;
  const f64 *firsts = own->sums, *seconds = firsts + channels, each = 1.0 / own->rows;
  f64 mean = 0, variance = 0;
  for (i64 c = first; c < last; c++) mean += origin_of(p, own, c) + firsts[c] * each;
  mean /= last - first;
  for (i64 c = first; c < last; c++) {
    const f64 shift = firsts[c] * each, gap = origin_of(p, own, c) + shift - mean;
    variance += seconds[c] * each - shift * shift + gap * gap;
  }
  const f64 spread = 1 / __builtin_sqrt((variance < 0 ? 0 : variance) / (last - first) + p->eps);
  const f64 rest = mean - (f32)mean;
  for (i64 c = first; c < last; c++) {
    own->mean[c] = mean, own->mean[channels + c] = rest, own->mean[2 * channels + c] = spread;
    own->factors[c] = weight_of(p, c) * spread;
    own->factors[channels + c] = (p->bias ? get(p->bias + c) : 0) - rest * own->factors[c];
  }
}

static void settle_backward(const GroupNorm *p, const Columns *own, i64 first, i64 last,
                            f32 *totals) {
  const i64 channels = own->channels;
  const f64 rest = own->mean[channels + first], spread = own->mean[2 * channels + first];
  const f64 each = spread / own->rows / (last - first);
  f64 shift = 0, slope = 0;
  for (i64 c = first; c < last; c++) {
    const f64 bias_grad = own->sums[c];
    const f64 weight_grad = (own->sums[channels + c] - rest * bias_grad) * spread;
    totals[c] = weight_grad, totals[channels + c] = bias_grad;
    shift += weight_of(p, c) * bias_grad * each, slope += weight_of(p, c) * weight_grad * each;
  }
  for (i64 c = first; c < last; c++) {
    own->factors[c] = -slope * spread;
    own->factors[channels + c] = rest * slope * spread - shift;
    own->factors[2 * channels + c] = weight_of(p, c) * spread;
  }
}

TASK(sum_parts) {
  const GroupNorm *p = arguments;
  for (i64 item = begin; item < end; item++) {
    const Columns own = image_of(p, item / p->first.parts);
    sum_part(&own, item % own.parts);
  }
}

/* Turns the sums of each image into its factors. */
TASK(settle_images) {
  const GroupNorm *p = arguments;
  for (i64 image = begin, size = p->first.channels / p->groups; image < end; image++) {
    const Columns own = image_of(p, image);
    add_parts(&own);
    for (i64 c = 0; c < own.channels; c += size)
      if (own.gy) settle_backward(p, &own, c, c + size, p->totals + 2 * image * own.channels);
      else settle_forward(p, &own, c, c + size);
  }
}

TASK(apply_parts) {
  const GroupNorm *p = arguments;
  for (i64 item = begin; item < end; item++) {
    const Columns own = image_of(p, item / p->first.parts);
    const i64 part = item % own.parts;
    apply(&own, share(own.rows, part, own.parts), share(own.rows, part + 1, own.parts));
  }
}

/* An image that is one part is still in the cache for its second pass. */
TASK(whole_images) {
  for (i64 image = begin; image < end; image++) {
    sum_parts(arguments, image, image + 1, scratch);
    settle_images(arguments, image, image + 1, scratch);
    apply_parts(arguments, image, image + 1, scratch);
  }
}

/* As `sum_part`, for all of one channel. */
static void sum_plane(const Columns *p, i64 c) {
  const i64 rows = p->rows;
  const Item *x = p->x + c * rows;
  f64 *first = p->sums + c, *second = first + p->channels;
  if (p->gy) {
    const Item *gy = p->gy + c * rows;
    const f32 mean = p->mean[c];
    *first = SUM_OVER(i, left, rows, load_some(gy + i, left));
    *second = SUM_OVER(i, left, rows, load_some(gy + i, left) * (load_some(x + i, left) - mean));
    return;
  }
  const f32 middle = SUM_OVER(i, left, rows, load_some(x + i, left)) / rows;
#define DISTANCE (load_some(x + i, left) - middle)
  const f64 shift = (f64)middle - get(x), sum = SUM_OVER(i, left, rows, DISTANCE);
  *first = sum + rows * shift;
  *second = SUM_OVER(i, left, rows, DISTANCE * DISTANCE) + shift * (2 * sum + rows * shift);
#undef DISTANCE
}

static void apply_plane(const Columns *columns, i64 c) {
  const Columns p = *columns;
  const f32 mean = p.mean[c], gain = p.factors[c], shift = p.factors[p.channels + c];
  const f32 share = p.gy ? p.factors[2 * p.channels + c] : 0;
  EACH_VECTOR(i, left, p.rows) {
    const i64 at = c * p.rows + i;
    const Vector y = (load_some(p.x + at, left) - mean) * gain + shift;
    store_some(p.y + at, p.gy ? y + load_some(p.gy + at, left) * share : y, left);
  }
}

/* A group lies in one piece, and is still in the cache for its second pass. */
TASK(groups_of_planes) {
  const GroupNorm *p = arguments;
  for (i64 item = begin, size = p->first.channels / p->groups; item < end; item++) {
    const i64 image = item / p->groups, first = item % p->groups * size, last = first + size;
    const Columns own = image_of(p, image);
    for (i64 c = first; c < last; c++) sum_plane(&own, c);
    if (own.gy) settle_backward(p, &own, first, last, p->totals + 2 * image * own.channels);
    else settle_forward(p, &own, first, last);
    for (i64 c = first; c < last; c++) apply_plane(&own, c);
  }
}

/* A group that is NaN, and on which the loss does not depend, passes on no gradient. */
static void clear_unused_groups(const GroupNorm *p, i64 image) {
  const Columns own = image_of(p, image);
  const i64 channels = own.channels, size = channels / p->groups, end = own.rows * channels;
  const i64 spread = p->in_planes ? own.rows : 1, run = size * spread, step = channels * spread;
  for (i64 c = 0; c < channels; c += size) {
    int unused = own.mean[2 * channels + c] != own.mean[2 * channels + c];
    for (i64 at = c * spread; unused && at < end; at += step) unused = are_zeros(own.gy + at, run);
    if (!unused) continue;
    for (i64 at = c * spread; at < end; at += step) clear_floats(own.y + at, run);
    clear_floats(p->totals + 2 * image * channels + c, size);
    clear_floats(p->totals + (2 * image + 1) * channels + c, size);
  }
}

/* Either direction. */
EXPORT void normalise(const GroupNorm *p) {
  const i64 parts = p->first.parts, cost = (p->first.rows / parts + 8) * p->first.channels;
  if (p->in_planes) {
    tg_parallel(groups_of_planes, p, p->batch * p->groups, 2 * cost / p->groups);
  } else if (parts == 1) {
    tg_parallel(whole_images, p, p->batch, 2 * cost);
  } else {
    tg_parallel(sum_parts, p, p->batch * parts, cost);
    tg_parallel(settle_images, p, p->batch, (parts + 8) * p->first.channels);
    tg_parallel(apply_parts, p, p->batch * parts, cost);
  }
  for (i64 image = 0; p->first.gy && image < p->batch; image++) clear_unused_groups(p, image);
}
