/* Group normalisation of (batch, rows, channels). */
#include "columns.h"

typedef struct {
  f64 eps;
  i64 batch, groups;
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

static void settle_forward(const GroupNorm *p, const Columns *own, i64 first, i64 last) {
  const i64 channels = own->channels;
  const f64 *firsts = own->sums, *seconds = firsts + channels, each = 1.0 / own->rows;
  f64 mean = 0, variance = 0;
  for (i64 c = first; c < last; c++) mean += get(own->x + c) + firsts[c] * each;
  mean /= last - first;
  for (i64 c = first; c < last; c++) {
    const f64 shift = firsts[c] * each, gap = get(own->x + c) + shift - mean;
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

/* A group that is NaN, and on which the loss does not depend, passes on no gradient. */
static void clear_unused_groups(const GroupNorm *p, i64 image) {
  const Columns own = image_of(p, image);
  const i64 channels = own.channels, size = channels / p->groups, end = own.rows * channels;
  for (i64 c = 0; c < channels; c += size) {
    int unused = own.mean[2 * channels + c] != own.mean[2 * channels + c];
    for (i64 at = c; unused && at < end; at += channels) unused = are_zeros(own.gy + at, size);
    if (!unused) continue;
    for (i64 at = c; at < end; at += channels) clear_floats(own.y + at, size);
    clear_floats(p->totals + 2 * image * channels + c, size);
    clear_floats(p->totals + (2 * image + 1) * channels + c, size);
  }
}

/* Either direction. */
EXPORT void normalise(const GroupNorm *p) {
  const i64 parts = p->first.parts, cost = (p->first.rows / parts + 8) * p->first.channels;
  if (parts == 1) {
    tg_parallel(whole_images, p, p->batch, 2 * cost);
  } else {
    tg_parallel(sum_parts, p, p->batch * parts, cost);
    tg_parallel(settle_images, p, p->batch, (parts + 8) * p->first.channels);
    tg_parallel(apply_parts, p, p->batch * parts, cost);
  }
  for (i64 image = 0; p->first.gy && image < p->batch; image++) clear_unused_groups(p, image);
}
