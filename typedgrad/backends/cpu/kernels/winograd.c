/* 3x3 convolutions of stride 1 by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
 *
 * A tile of 6x6 inputs, and each filter, are evaluated at 6x6 points (0, 1, -1, 2, -2 and infinity
 * along each axis). Each point is then one matrix product over the channels, and the 36 results are
 * interpolated to 4x4 outputs. The filters' gradient runs the adjoints of the same maps.
 */
#include "gemm.h"
#include "window.h"

#define POINTS 36
#define GAP 16 /* Between the points' planes, which would otherwise share cache sets. */

INLINE void evaluate_input(Vector *t, const Vector *d) {
  const Vector even = d[4] - 4.0f * d[2], odd = d[3] - 4.0f * d[1];
  const Vector far_even = d[4] - d[2], far_odd = d[3] - d[1];
  t[0] = 4.0f * (d[0] - d[2]) + far_even;
  t[1] = even + odd, t[2] = even - odd;
  t[3] = far_even + 2.0f * far_odd, t[4] = far_even - 2.0f * far_odd;
  t[5] = (d[5] - d[3]) - 4.0f * far_odd;
}

INLINE void evaluate_filter(Vector *t, const Vector *g) {
  const Vector even = (g[0] + g[2]) * (-1.0f / 6), far_even = (g[0] + 4.0f * g[2]) * (1.0f / 24);
  t[0] = g[0] * 0.25f;
  t[1] = even - g[1] * (1.0f / 6), t[2] = even + g[1] * (1.0f / 6);
  t[3] = far_even + g[1] * (1.0f / 12), t[4] = far_even - g[1] * (1.0f / 12);
  t[5] = g[2];
}

INLINE void evaluate_filter_adjoint(Vector *g, const Vector *t) {
  const Vector near = (t[1] + t[2]) * (-1.0f / 6), far = t[3] + t[4];
  g[0] = t[0] * 0.25f + near + far * (1.0f / 24);
  g[1] = (t[2] - t[1]) * (1.0f / 6) + (t[3] - t[4]) * (1.0f / 12);
  g[2] = near + far * (1.0f / 6) + t[5];
}

INLINE void interpolate(Vector *y, const Vector *m) {
  const Vector even = m[1] + m[2], odd = m[1] - m[2], far_even = m[3] + m[4], far_odd = m[3] - m[4];
  y[0] = m[0] + even + far_even;
  y[1] = odd + 2.0f * far_odd;
  y[2] = even + 4.0f * far_even;
  y[3] = odd + 8.0f * far_odd + m[5];
}

INLINE void interpolate_adjoint(Vector *m, const Vector *y) {
  const Vector even = y[0] + y[2], odd = y[1] + y[3];
  const Vector far_even = y[0] + 4.0f * y[2], far_odd = y[1] + 4.0f * y[3];
  m[0] = y[0];
  m[1] = even + odd, m[2] = even - odd;
  m[3] = far_even + 2.0f * far_odd, m[4] = far_even - 2.0f * far_odd;
  m[5] = y[3];
}

/* Applies `map`, from `n` to `m` values, along both axes of a square. `read` gives item i, and
 * `write` takes `value` as item i. */
#define BOTH_AXES(map, n, m, i, read, value, write)               \
  {                                                               \
    Vector half[m][n], before[n], after[m];                       \
    UNROLLED for (int across = 0; across < n; across++) {         \
      UNROLLED for (int down = 0; down < n; down++) {             \
        const int i = down * n + across;                          \
        before[down] = read;                                      \
      }                                                           \
      map(after, before);                                         \
      UNROLLED for (int down = 0; down < m; down++) half[down][across] = after[down]; \
    }                                                             \
    UNROLLED for (int down = 0; down < m; down++) {               \
      map(after, half[down]);                                     \
      UNROLLED for (int across = 0; across < m; across++) {       \
        const int i = down * m + across;                          \
        const Vector value = after[across];                       \
        write;                                                    \
      }                                                           \
    }                                                             \
  }

typedef struct {
  Window window;
  i64 block;                         /* The tiles that go through the products together. */
  i64 parts, slices;                 /* What the tiles and the filters are cut into. */
  i64 filter, channel, row, column;  /* The weight's strides. */
  Item *x, *weight, *y;
  const Item *bias;
  /* The evaluated filters, (panels, 36, channels, filters of a panel), or their gradient. */
  f32 *points;
} Winograd;

INLINE i64 count_tiles(const Window *w, i64 counts[3]) {
  counts[0] = w->batch, counts[1] = ceil_div(w->output.y, 4), counts[2] = ceil_div(w->output.x, 4);
  return counts[0] * counts[1] * counts[2];
}

/* Where the pixels of a tile lie. Those beyond the image get `outside`. */
INLINE void find_pixels(Item **pixels, const int side, Item *images, Pair size, i64 channels,
                        const i64 at[3], Pair padding, Item *outside) {
  const i64 top = 4 * at[1] - padding.y, first = 4 * at[2] - padding.x;
  UNROLLED for (int r = 0; r < side; r++) {
    const i64 line = (at[0] * size.y + top + r) * size.x + first;
    const i64 width = within(top + r, size.y) ? size.x : 0;
    UNROLLED for (int c = 0; c < side; c++)
      pixels[r * side + c] = within(first + c, width) ? images + (line + c) * channels : outside;
  }
}

/* Some channels of a run of tiles, at each point: (36, tiles, width). */
typedef struct {
  f32 *start;
  i64 plane, width;
} Planes;

INLINE Planes planes_at(f32 *start, i64 rows, i64 columns) {
  const i64 width = round_up(columns, LANES);
  return (Planes){start, rows * width + GAP, width};
}

INLINE f32 *after_planes(Planes planes) { return planes.start + POINTS * planes.plane; }

#define EACH_TILE(w, first, count, t, at)  \
  i64 counts[3], at[3];                    \
  count_tiles(w, counts);                  \
  locate(at, counts, 3, first);            \
  for (i64 t = 0; t < count; t++, advance(at, counts, 3))

static void evaluate_inputs(Planes to, const Window *w, Item *x, i64 channels, i64 first,
                            i64 count, Item *zeros) {
  Item *pixels[36];
  EACH_TILE(w, first, count, t, at) {
    find_pixels(pixels, 6, x, w->input, w->channels, at, w->padding, zeros);
    EACH_VECTOR(c, left, channels) {
      f32 *point = to.start + t * to.width + c;
      BOTH_AXES(evaluate_input, 6, 6, i, load_some(pixels[i] + c, left), value,
                (store(point, value), point += to.plane))
    }
  }
}

static void evaluate_gradients(Planes to, const Window *w, Item *y, i64 filters, i64 first,
                               i64 count, Item *zeros) {
  Item *pixels[16];
  EACH_TILE(w, first, count, t, at) {
    find_pixels(pixels, 4, y, w->output, w->filters, at, (Pair){0, 0}, zeros);
    EACH_VECTOR(c, left, filters) {
      f32 *point = to.start + t * to.width + c;
      BOTH_AXES(interpolate_adjoint, 4, 6, i, load_some(pixels[i] + c, left), value,
                (store(point, value), point += to.plane))
    }
  }
}

static void write_outputs(Planes from, const Window *w, Item *y, const Item *bias, i64 filters,
                          i64 first, i64 count) {
  Item *pixels[16], waste[PANEL];
  EACH_TILE(w, first, count, t, at) {
    find_pixels(pixels, 4, y, w->output, w->filters, at, (Pair){0, 0}, waste);
    EACH_VECTOR(c, left, filters) {
      const f32 *point = from.start + t * from.width + c;
      const Vector shift = load_or(bias, c, left, 0);
      BOTH_AXES(interpolate, 6, 4, i, load(point + i * from.plane), value,
                store_some(pixels[i] + c, value + shift, left))
    }
  }
}

INLINE Planes filter_panel(const Winograd *p, i64 panel) {
  const i64 channels = p->window.channels;
  return planes_at(p->points + panel * POINTS * (channels * PANEL + GAP), channels,
                   min(PANEL, p->window.filters - panel * PANEL));
}

TASK(evaluate_filters) {
  const Winograd *p = arguments;
  for (i64 item = begin; item < end; item++) {
    const i64 panel = item / p->window.channels, channel = item % p->window.channels;
    const Planes to = filter_panel(p, panel);
    const i64 filters = min(PANEL, p->window.filters - panel * PANEL);
    _Alignas(64) f32 taps[9][PANEL];
    for (int tap = 0; tap < 9; tap++) {
      const Item *weight = p->weight + panel * PANEL * p->filter + channel * p->channel +
                           tap / 3 * p->row + tap % 3 * p->column;
      pack(taps[tap], (Stored){weight, 0, p->filter}, 1, filters);
    }
    for (i64 f = 0; f < filters; f += LANES)
      BOTH_AXES(evaluate_filter, 3, 6, i, load(taps[i] + f), value,
                store(to.start + i * to.plane + channel * to.width + f, value))
  }
}

TASK(forward_parts) {
  const Winograd *p = arguments;
  const Window *w = &p->window;
  i64 counts[3];
  const i64 tiles = count_tiles(w, counts), panels = ceil_div(w->filters, PANEL);
  const Planes inputs = planes_at(scratch + round_up(w->channels, 16), p->block, w->channels);
  clear_floats(scratch, w->channels);
  for (i64 item = begin; item < end; item++) {
    const i64 first = item / p->slices * p->block, count = min(p->block, tiles - first);
    const i64 slice = item % p->slices, last = share(panels, slice + 1, p->slices);
    evaluate_inputs(inputs, w, p->x, w->channels, first, count, (Item *)scratch);
    for (i64 panel = share(panels, slice, p->slices); panel < last; panel++) {
      const i64 filter = panel * PANEL, filters = min(PANEL, w->filters - filter);
      const Planes weights = filter_panel(p, panel);
      const Planes sums = planes_at(after_planes(inputs), p->block, filters);
      Ahead ahead = spread(weights.start, 4 * (weights.plane - GAP), count, w->channels);
      for (int i = 0; i < POINTS; i++)
        tg_panel(&(Product){count, sums.width, w->channels,
                            {inputs.start + i * inputs.plane, inputs.width, 1},
                            {weights.start + i * weights.plane, weights.width, 1},
                            {sums.start + i * sums.plane, sums.width},
                            (ahead.start += 4 * weights.plane, ahead)});
      write_outputs(sums, w, p->y + filter, p->bias ? p->bias + filter : NULL, filters, first,
                    count);
    }
  }
}

EXPORT void forward(const Winograd *p) {
  const i64 panels = ceil_div(p->window.filters, PANEL);
  tg_parallel(evaluate_filters, p, panels * p->window.channels, POINTS * PANEL);
  tg_parallel(forward_parts, p, p->parts * p->slices, HEAVY);
}

/* A task sums over its part of the tiles for so many channels and filters, which fit the cache. */
#define SIDE 64

/* Each part of the tiles writes a gradient of its own: (parts, channels, 9, filters). */
TASK(filter_grad_parts) {
  const Winograd *p = arguments;
  const Window *w = &p->window;
  const i64 sizes[] = {p->parts, ceil_div(w->channels, SIDE), ceil_div(w->filters, SIDE)};
  i64 counts[3], at[3];
  const i64 tiles = count_tiles(w, counts);
  clear_floats(scratch, SIDE);
  for (i64 item = begin; item < end; item++) {
    locate(at, sizes, 3, item);
    const i64 channel = at[1] * SIDE, channels = min(SIDE, w->channels - channel);
    const i64 filter = at[2] * SIDE, filters = min(SIDE, w->filters - filter);
    const Planes inputs = planes_at(scratch + SIDE, p->block, channels);
    const Planes grads = planes_at(after_planes(inputs), p->block, filters);
    const Planes sums = planes_at(after_planes(grads), channels, filters);
    const i64 start = share(tiles, at[0], p->parts), last = share(tiles, at[0] + 1, p->parts);
    for (i64 first = start; first < last; first += p->block) {
      const i64 count = min(p->block, last - first);
      evaluate_inputs(inputs, w, p->x + channel, channels, first, count, (Item *)scratch);
      evaluate_gradients(grads, w, p->y + filter, filters, first, count, (Item *)scratch);
      for (int i = 0; i < POINTS; i++)
        for (i64 f = 0; f < filters; f += PANEL) {
          f32 *sum = sums.start + i * sums.plane + f;
          tg_panel(&(Product){channels, min(PANEL, sums.width - f), count,
                              {inputs.start + i * inputs.plane, 1, inputs.width},
                              {grads.start + i * grads.plane + f, grads.width, 1},
                              for_slice((Target){sum, sums.width}, first == start, 0)});
        }
    }
    for (i64 c = 0; c < channels; c++) {
      f32 *taps = p->points + (at[0] * w->channels + channel + c) * 9 * w->filters + filter;
      EACH_VECTOR(f, left, filters)
        BOTH_AXES(evaluate_filter_adjoint, 6, 3, i,
                  load(sums.start + i * sums.plane + c * sums.width + f), value,
                  store_some(taps + i * w->filters + f, value, left))
    }
  }
}

KERNEL(filter_grad, Winograd, filter_grad_parts,
       p->parts * ceil_div(p->window.channels, SIDE) * ceil_div(p->window.filters, SIDE), HEAVY)
