/* Windows that keep channels apart: depthwise convolutions and pools, and their gradients.
 *
 * Each pixel of the target gathers from the source. A table for each axis lists the taps that meet
 * it, so one loop serves both directions, and padding costs nothing.
 */
#include "ending.h"
#include "pool.h"
#include "vector.h"
#include "window.h"

typedef struct {
  i64 count, source, tap; /* How many taps meet a position, and where the first does. */
} Taps;

typedef struct {
  i64 batch, channels, kernel_width;
  Pair source, target, source_step, tap_step;
  i64 run_step, run_source_step; /* Across, to the next position that may meet the same taps. */
  f64 scale;
  const Taps *down, *across;
  const Item *x;
  void *extra; /* The weight (KH, KW, C), or the winning taps of a max pool, as i32. */
  const Item *bias;
  Ending y;
} Gathering;

#define ALIKE 5
#define LONGEST_SUM 1024 /* Longer ones are taken in parts, since f32 would lose their digits. */

enum { WEIGHTED, AVERAGE, MAXIMUM, WINNERS };

/* `vectors` of the channels from `c` on; the last of them has `left` lanes. */
INLINE void gather_channels(const int kind, const int vectors, const Gathering *p, i64 image,
                            Taps down, Taps across, i64 target, i64 c, i64 left) {
  const i64 channels = p->channels;
  Vector totals[4], earlier[4] = {{0}};
  Mask winners[4];
  UNROLLED for (int v = 0; v < vectors; v++) {
    totals[v] = kind == WEIGHTED ? load_or(p->bias, c + v * LANES, left, 0)
                                 : splat(kind == MAXIMUM ? -INFINITY : 0);
    winners[v] = (Mask){0} + (i32)(down.tap * p->kernel_width + across.tap);
  }
  for (i64 i = 0, terms = 0; i < down.count; i++) {
    const i64 row = image * p->source.y + down.source + i * p->source_step.y;
    i64 at = (row * p->source.x + across.source) * channels + c;
    i64 tap = (down.tap + i * p->tap_step.y) * p->kernel_width + across.tap;
    for (i64 j = 0; j < across.count; j++, at += p->source_step.x * channels, tap += p->tap_step.x)
      UNROLLED for (int v = 0; v < vectors; v++) {
        const Vector x = load_some(p->x + at + v * LANES, left);
        if (kind == WEIGHTED) {
          totals[v] += x * load_some((Item *)p->extra + tap * channels + c + v * LANES, left);
        } else if (kind == AVERAGE) {
          totals[v] += x, terms += v == 0;
          if (__builtin_expect(terms % LONGEST_SUM == 0, 0))
            earlier[v] += totals[v], totals[v] = splat(0);
        } else if (kind == WINNERS) {
          const Mask won = (Mask)load_some((f32 *)p->extra + at + v * LANES, left) == (i32)tap;
          totals[v] += pick(won, x, splat(0));
        } else {
          const Mask wins = (x > totals[v]) | (x != x);
          totals[v] = pick(wins, x, totals[v]);
          winners[v] = (wins & (i32)tap) | (~wins & winners[v]);
        }
      }
  }
  UNROLLED for (int v = 0; v < vectors; v++) {
    const i64 at = target * channels + c + v * LANES;
    if (kind == AVERAGE) totals[v] = (earlier[v] + totals[v]) * (f32)p->scale;
    store_some(p->y.result + at, totals[v], left);
    if (kind == MAXIMUM) store_some((f32 *)p->extra + at, (Vector)winners[v], left);
  }
}

/* A depthwise convolution of ALIKE pixels that meet the same taps, and so share their loads. */
INLINE void convolve_alike(const int vectors, const Gathering *p, i64 image, Taps down, Taps across,
                           i64 target, i64 c, i64 left) {
  const i64 channels = p->channels, apart = p->run_source_step * channels;
  const i64 x_step = p->source_step.x * channels, tap_step = p->tap_step.x * channels;
  Vector totals[ALIKE][2];
  UNROLLED for (int v = 0; v < vectors; v++) {
    const Vector bias = load_or(p->bias, c + v * LANES, left, 0);
    UNROLLED for (int n = 0; n < ALIKE; n++) totals[n][v] = bias;
  }
  for (i64 i = 0; i < down.count; i++) {
    const i64 row = image * p->source.y + down.source + i * p->source_step.y;
    const i64 tap = (down.tap + i * p->tap_step.y) * p->kernel_width + across.tap;
    const Item *x = p->x + (row * p->source.x + across.source) * channels + c;
    const Item *weight = (Item *)p->extra + tap * channels + c;
    for (i64 j = 0; j < across.count; j++, x += x_step, weight += tap_step)
      UNROLLED for (int v = 0; v < vectors; v++) {
        const Vector w = load_some(weight + v * LANES, left);
        UNROLLED for (int n = 0; n < ALIKE; n++)
          totals[n][v] += w * load_some(x + n * apart + v * LANES, left);
      }
  }
  UNROLLED for (int n = 0; n < ALIKE; n++) {
    UNROLLED for (int v = 0; v < vectors; v++)
      store_some(p->y.result + (target + n) * channels + c + v * LANES, totals[n][v], left);
  }
}

/* How many of the `most` positions from this one on meet the same taps as it does. */
INLINE i64 count_alike(const Taps *taps, i64 most) {
  i64 count = 1;
  while (count < most && taps[count].count == taps->count && taps[count].tap == taps->tap) count++;
  return count;
}

/* Some channels at a time go along the row, so that their weights stay in the cache. */
INLINE void convolve_run(const Gathering *p, i64 image, Taps down, const Taps *across, i64 pixel,
                         i64 count) {
  for (i64 c = 0, left = p->channels; left > 0; c = p->channels - left) {
    const int is_pair = left >= 2 * LANES;
    for (i64 i = 0; i < count; i += ALIKE) {
      const i64 at = min(i, count - ALIKE); /* The last ones overlap their neighbours. */
      if (is_pair) convolve_alike(2, p, image, down, across[at], pixel + at, c, LANES);
      else convolve_alike(1, p, image, down, across[at], pixel + at, c, left);
    }
    left -= is_pair ? 2 * LANES : LANES;
  }
}

INLINE void gather_pixels(const int kind, const Gathering *arguments, i64 begin, i64 end) {
  const Gathering own = *arguments, *p = &own; /* A copy, which stores cannot alias. */
  const i64 sizes[] = {p->batch, p->target.y, p->target.x};
  i64 at[3];
  locate(at, sizes, 3, begin);
  for (i64 pixel = begin; pixel < end; advance(at, sizes, 2), at[2] = 0) {
    const Taps down = p->down[at[1]];
    const i64 first = pixel;
    for (i64 column = at[2]; column < p->target.x && pixel < end; column++, pixel++) {
      const Taps across = p->across[column];
      if (kind == WEIGHTED && p->run_step == 1) {
        const i64 alike = count_alike(p->across + column, min(p->target.x - column, end - pixel));
        if (alike >= ALIKE) {
          convolve_run(p, at[0], down, p->across + column, pixel, alike);
          column += alike - 1, pixel += alike - 1;
          continue;
        }
      }
      i64 c = 0;
      for (; c + 4 * LANES <= p->channels; c += 4 * LANES)
        gather_channels(kind, 4, p, at[0], down, across, pixel, c, LANES);
      for (; c + 2 * LANES <= p->channels; c += 2 * LANES)
        gather_channels(kind, 2, p, at[0], down, across, pixel, c, LANES);
      for (; c < p->channels; c += LANES)
        gather_channels(kind, 1, p, at[0], down, across, pixel, c, p->channels - c);
    }
    end_block(&arguments->y, p->y.result + first * p->channels, pixel - first, p->channels);
  }
}

#define GATHERING(name, kind)                                            \
  TASK(name##_pixels) { gather_pixels(kind, arguments, begin, end); }    \
  KERNEL(name, Gathering, name##_pixels, p->batch * area(p->target),     \
         (p->channels + 32) * min(p->kernel_width + 1, 64))

GATHERING(depthwise, WEIGHTED)
GATHERING(average, AVERAGE)
GATHERING(maximum, MAXIMUM)
GATHERING(maximum_grad, WINNERS)

INLINE void correlate(const int vectors, f32 *total, const Item *x, i64 x_step, const Item *gy,
                      i64 gy_step, i64 count, i64 left) {
  for (; count > 0; count -= LONGEST_SUM) {
    Vector sums[4] = {{0}};
    for (i64 i = min(count, LONGEST_SUM); i > 0; i--, x += x_step, gy += gy_step)
      UNROLLED for (int v = 0; v < vectors; v++)
        sums[v] += load_some(x + v * LANES, left) * load_some(gy + v * LANES, left);
    UNROLLED for (int v = 0; v < vectors; v++)
      store_some(total + v * LANES, load_some(total + v * LANES, left) + sums[v], left);
  }
}

TASK(filter_grad_parts) {
  const FilterGrad *p = arguments;
  const Window *w = &p->window;
  const i64 channels = w->channels, rows = w->batch * w->output.y, step = w->stride.x * channels;
  Pair *spans = (Pair *)scratch; /* For each column of taps, the outputs that it reaches. */
  for (i64 kx = 0; kx < w->kernel.x; kx++) {
    const i64 shift = w->padding.x - kx * w->dilation.x;
    spans[kx] = (Pair){ceil_div(max(shift, 0), w->stride.x),
                       min(w->output.x, ceil_div(max(w->input.x + shift, 0), w->stride.x))};
  }
  for (i64 part = begin; part < end; part++) {
    f32 *totals = p->totals + part * area(w->kernel) * channels;
    clear_floats(totals, area(w->kernel) * channels);
    for (i64 row = share(rows, part, p->parts), last = share(rows, part + 1, p->parts); row < last;
         row++) {
      const i64 image = row / w->output.y, top = row % w->output.y * w->stride.y - w->padding.y;
      for (i64 ky = 0; ky < w->kernel.y; ky++)
        for (i64 kx = 0; kx < w->kernel.x && within(top + ky * w->dilation.y, w->input.y); kx++) {
          const i64 first = spans[kx].y, count = spans[kx].x - first;
          if (count <= 0) continue;
          const i64 line = (image * w->input.y + top + ky * w->dilation.y) * w->input.x;
          const i64 column = first * w->stride.x - w->padding.x + kx * w->dilation.x;
          const Item *x = p->x + (line + column) * channels;
          const Item *gy = p->gy + (row * w->output.x + first) * channels;
          f32 *total = totals + (ky * w->kernel.x + kx) * channels;
          i64 c = 0;
          for (; c + 4 * LANES <= channels; c += 4 * LANES)
            correlate(4, total + c, x + c, step, gy + c, channels, count, LANES);
          for (; c + 2 * LANES <= channels; c += 2 * LANES)
            correlate(2, total + c, x + c, step, gy + c, channels, count, LANES);
          for (; c < channels; c += LANES)
            correlate(1, total + c, x + c, step, gy + c, channels, count, channels - c);
        }
    }
  }
}

KERNEL(filter_grad, FilterGrad, filter_grad_parts, p->parts, HEAVY)
