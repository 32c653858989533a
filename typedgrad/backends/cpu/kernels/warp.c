/* grid_sample on channels-last images and volumes, with a point in each lane of a vector.
 * ops/warping.py defines it. */
#include "pool.h"
#include "vector.h"

enum { ZEROS, BORDER, REFLECTION };
enum { VALUES, INPUT_GRAD, GRID_GRAD };

typedef struct {
  i64 batch, channels, points, axes, taps, padding, aligned;
  i64 sizes[3]; /* In the order of a point's coordinates: the width first. */
  const Item *x, *grid;
  Item *y; /* For the gradients, it holds that of the result. */
  f32 *gx; /* Any number of points may add to it, so the caller rounds it. */
  Item *grid_grad;
} Warp;

/* The pixels beside the points along one axis. An offset of -1 lies outside. */
typedef struct {
  Mask offsets[4];
  Vector weights[4], slopes[4];
} Taps;

INLINE Vector magnitude(Vector x) { return (Vector)((Mask)x & 0x7fffffff); }

/* To the nearest whole number, and in a tie to the even one. */
INLINE Vector nearest(Vector x) {
  const Vector big = pick(x < 0, splat(-0x1p23f), splat(0x1p23f));
  return pick(magnitude(x) < 0x1p23f, (x + big) - big, x);
}

INLINE Vector below(Vector x) {
  const Vector whole = nearest(x);
  return pick(whole > x, whole - 1, whole);
}

INLINE Vector clipped(Vector place, f32 low, f32 high, Vector *slope) {
  *slope = pick((place <= low) | (place >= high), splat(0), *slope);
  return pick(place <= low, splat(low), pick(place >= high, splat(high), place));
}

INLINE Vector inside(const Warp *p, Vector place, f32 size, Vector *slope) {
  if (p->padding == REFLECTION) {
    const f32 low = p->aligned ? 0 : -0.5f, span = size > 1 ? size - 1 - 2 * low : 1;
    Vector rest = magnitude(place - low);
    rest -= below(rest / (2 * span)) * (2 * span);
    *slope = pick((place < low) ^ (rest < span), *slope, -*slope);
    place = low + pick(rest < span, rest, 2 * span - rest);
  }
  return p->padding == ZEROS ? place : clipped(place, 0, size - 1, slope);
}

static void find_taps(Taps *taps, const Warp *p, const Item *grid, i64 count, f32 size,
                      i32 stride) {
  Vector slope = splat((p->aligned ? size - 1 : size) / 2), place = {0}, unused = {0};
  for (i64 lane = 0; lane < count; lane++) place[lane] = get(grid + lane * p->axes);
  place = (place + 1) * slope - (p->aligned ? 0 : 0.5f);
  if (p->taps < 4) place = inside(p, place, size, &slope);
  if (p->padding != REFLECTION) place = clipped(place, -3, size + 2, &slope);
  const Vector start = p->taps == 1 ? nearest(place) : below(place), past = place - start;
  for (int tap = 0; tap < p->taps; tap++) {
    const f32 offset = p->taps == 4 ? tap - 1 : tap;
    const Vector gap = offset > 0 ? offset - past : past - offset;
    const Vector at = p->taps == 4 ? inside(p, start + offset, size, &unused) : start + offset;
    const Mask is_in = (at >= 0) & (at < size);
    Vector weight, change;
    if (p->taps == 1) weight = 1 + 0 * gap, change = splat(0);
    else if (p->taps == 2) weight = 1 - gap, change = splat(-1);
    else if (tap == 1 || tap == 2)
      weight = (1.25f * gap - 2.25f) * gap * gap + 1, change = (3.75f * gap - 4.5f) * gap;
    else
      weight = -0.75f * (((gap - 5) * gap + 8) * gap - 4),
      change = -0.75f * ((3 * gap - 10) * gap + 8);
    taps->offsets[tap] = __builtin_convertvector(pick(is_in, at, splat(0)), Mask) * stride | ~is_in;
    taps->weights[tap] = weight, taps->slopes[tap] = change * (offset > 0 ? -slope : slope);
  }
}

INLINE void add_scaled(f32 *to, const Item *from, f32 scale, i64 count) {
  if (count < 4)
    for (i64 i = 0; i < count; i++) to[i] += scale * get(from + i);
  else
    EACH_VECTOR(i, left, count)
      store_some(to + i, load_some(to + i, left) + scale * load_some(from + i, left), left);
}

INLINE f32 dot(const Item *a, const Item *b, i64 count) {
  f32 total = 0;
  if (count >= 4) return SUM_OVER(i, left, count, load_some(a + i, left) * load_some(b + i, left));
  for (i64 i = 0; i < count; i++) total += get(a + i) * get(b + i);
  return total;
}

/* One pixel beside each of `count` points. For the grid's gradient, it gives their products. */
INLINE Vector meet(const int job, const i64 channels, const Warp *p, i64 item, const Item *y,
                   f32 *sums, Mask pixels, Vector weights, i64 count) {
  Vector products = {0};
  for (i64 lane = 0; lane < count; lane++, y += channels) {
    if (pixels[lane] < 0) continue;
    const i64 at = (item + pixels[lane]) * channels;
    if (job == VALUES) add_scaled(sums + lane * channels, p->x + at, weights[lane], channels);
    if (job == INPUT_GRAD) add_scaled(p->gx + at, y, weights[lane], channels);
    if (job == GRID_GRAD) products[lane] = dot(y, p->x + at, channels);
  }
  return products;
}

INLINE i64 groups_of(const Warp *p) { return ceil_div(p->points, LANES); }
INLINE i64 pixels_of(const Warp *p) { return p->sizes[0] * p->sizes[1] * p->sizes[2]; }

INLINE void visit(const int job, const Warp *p, i64 group, f32 *scratch) {
  const i64 item = group / groups_of(p), start = group % groups_of(p) * LANES;
  const i64 first = item * p->points + start, count = min(LANES, p->points - start);
  const i64 channels = p->channels, origin = item * pixels_of(p);
  Taps along[3];
  const Taps *across = along, *down = along + 1, *deep = along + 2;
  Vector grads[3] = {{0}}, empty = {0};
  along[2].offsets[0] = (Mask){0}, along[2].weights[0] = splat(1), along[2].slopes[0] = splat(0);
  for (i64 axis = 0, stride = 1; axis < p->axes; stride *= p->sizes[axis++]) {
    find_taps(along + axis, p, p->grid + first * p->axes + axis, count, p->sizes[axis], stride);
    empty += 0 * along[axis].weights[0]; /* A point that is NaN gives NaN. */
  }
  Item *y = p->y + first * channels;
  f32 *sums = IS_HALF ? scratch : (f32 *)y;
  for (i64 lane = 0; lane < count && job == VALUES; lane++)
    EACH_VECTOR(c, left, channels)
      store_some(sums + lane * channels + c, splat(empty[lane]), left);
  for (int k = 0; k < (p->axes == 3 ? p->taps : 1); k++)
    for (int j = 0; j < p->taps; j++)
      for (int i = 0; i < p->taps; i++) {
        const Mask is_out = (across->offsets[i] | down->offsets[j] | deep->offsets[k]) < 0;
        const Mask at = (across->offsets[i] + down->offsets[j] + deep->offsets[k]) | is_out;
        const Vector a = across->weights[i], b = down->weights[j], c = deep->weights[k];
        const Vector met = channels == 1
                               ? meet(job, 1, p, origin, y, sums, at, a * b * c, count)
                               : meet(job, channels, p, origin, y, sums, at, a * b * c, count);
        grads[0] += met * (across->slopes[i] * b * c);
        grads[1] += met * (a * down->slopes[j] * c);
        grads[2] += met * (a * b * deep->slopes[k]);
      }
  if (IS_HALF && job == VALUES) copy_floats(y, sums, count * channels);
  for (i64 lane = 0; lane < count && job == GRID_GRAD; lane++)
    for (i64 axis = 0; axis < p->axes; axis++)
      put(p->grid_grad + (first + lane) * p->axes + axis, grads[axis][lane]);
}

TASK(sample_groups) {
  for (i64 group = begin; group < end; group++) visit(VALUES, arguments, group, scratch);
}

TASK(move_groups) {
  for (i64 group = begin; group < end; group++) visit(GRID_GRAD, arguments, group, scratch);
}

/* Points may share pixels, so one thread adds up a whole item. */
TASK(spread_items) {
  const Warp *p = arguments;
  const i64 size = p->channels * pixels_of(p);
  clear_floats(p->gx + begin * size, (end - begin) * size);
  for (i64 group = begin * groups_of(p); group < end * groups_of(p); group++)
    visit(INPUT_GRAD, p, group, scratch);
}

#define COST (32 + 8 * p->channels) /* Of a point. */
KERNEL(sample, Warp, sample_groups, p->batch * groups_of(p), LANES * COST)
KERNEL(grid_grad, Warp, move_groups, p->batch * groups_of(p), LANES * COST)
KERNEL(input_grad, Warp, spread_items, p->batch, p->points * COST)
