/* 3x3 convolutions of stride 1 by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
 *
 * A tile of 6x6 inputs, and each filter, are evaluated at 6x6 points (0, 1, -1, 2, -2 and infinity
 * along each axis). Each point is then one matrix product over the channels, and the 36 results are
 * interpolated to 4x4 outputs. The filters' gradient runs the adjoints of the same maps.
 *
 * In a volume, the same tiles of several adjacent slices are evaluated, one slice after another.
 * Each tap along the depth is then a product with those rows, shifted by one more slice.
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

/* Of a volume, with a stride and a dilation of 1. An image has one slice, and one tap. */
typedef struct {
  i64 input, output, taps, padding;
} Depth;

typedef struct {
  Window window;
  Depth depth;
  i64 block, run; /* The tiles, and the slices of each, that go through the products together. */
  i64 parts;      /* What the filters are cut into, or for their gradient the tiles. */
  i64 side;       /* The channels that a task of the gradient sums for. */
  Item *x;
  const Item *bias;
  /* The evaluated filters, (panels, 36, taps, channels, filters of a panel), or their gradient. */
  f32 *points;
  Ending y;
} Winograd;

INLINE i64 count_tiles(const Window *w, i64 counts[3]) {
  counts[0] = w->batch, counts[1] = ceil_div(w->output.y, 4), counts[2] = ceil_div(w->output.x, 4);
  return counts[0] * counts[1] * counts[2];
}

/* Some tiles, in some slices of the output. */
typedef struct {
  i64 first, count, slice, slices;
} Block;

INLINE Block block_at(const Winograd *p, i64 first, i64 end, i64 slice) {
  return (Block){first, min(p->block, end - first), slice, min(p->run, p->depth.output - slice)};
}

/* Where the pixels of a tile lie in a slice. Those beyond the volume get `outside`. */
INLINE void find_pixels(Item **pixels, const int side, Item *images, Pair size, i64 channels,
                        const i64 at[3], i64 slice, i64 slices, Pair padding, Item *outside) {
  const i64 top = 4 * at[1] - padding.y, first = 4 * at[2] - padding.x;
  const i64 image = at[0] * slices + slice, height = within(slice, slices) ? size.y : 0;
  UNROLLED for (int r = 0; r < side; r++) {
    const i64 line = (image * size.y + top + r) * size.x + first;
    const i64 width = within(top + r, height) ? size.x : 0;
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

/* `t` counts the tiles of all the slices. */
#define EACH_TILE(w, b, t, at, z)                                                   \
  i64 counts[3], at[3];                                                             \
  count_tiles(w, counts);                                                           \
  for (i64 z = b.slice, t = 0, left_; z < b.slice + b.slices; z++)                  \
    for (locate(at, counts, 3, b.first), left_ = b.count; left_--; t++, advance(at, counts, 3))

static void evaluate_inputs(Planes to, const Winograd *p, Item *x, i64 channels, Block b,
                            Item *zeros) {
  const Window *w = &p->window;
  b.slice -= p->depth.padding, b.slices += p->depth.taps - 1;
  Item *pixels[36];
  EACH_TILE(w, b, t, at, z) {
    find_pixels(pixels, 6, x, w->input, w->channels, at, z, p->depth.input, w->padding, zeros);
    EACH_VECTOR(c, left, channels) {
      f32 *point = to.start + t * to.width + c;
      BOTH_AXES(evaluate_input, 6, 6, i, load_some(pixels[i] + c, left), value,
                (store(point, value), point += to.plane))
    }
  }
}

static void evaluate_gradients(Planes to, const Winograd *p, Item *y, i64 filters, Block b,
                               Item *zeros) {
  const Window *w = &p->window;
  Item *pixels[16];
  EACH_TILE(w, b, t, at, z) {
    find_pixels(pixels, 4, y, w->output, w->filters, at, z, p->depth.output, (Pair){0, 0}, zeros);
    EACH_VECTOR(c, left, filters) {
      f32 *point = to.start + t * to.width + c;
      BOTH_AXES(interpolate_adjoint, 4, 6, i, load_some(pixels[i] + c, left), value,
                (store(point, value), point += to.plane))
    }
  }
}

static void write_outputs(Planes from, const Winograd *p, Item *y, const Item *bias, i64 filters,
                          Block b) {
  const Window *w = &p->window;
  Item *pixels[16], waste[PANEL];
  EACH_TILE(w, b, t, at, z) {
    find_pixels(pixels, 4, y, w->output, w->filters, at, z, p->depth.output, (Pair){0, 0}, waste);
    EACH_VECTOR(c, left, filters) {
      const f32 *point = from.start + t * from.width + c;
      const Vector shift = load_or(bias, c, left, 0);
      BOTH_AXES(interpolate, 6, 4, i, load(point + i * from.plane), value,
                store_some(pixels[i] + c, value + shift, left))
    }
  }
}

/* Tiles that lie side by side go together. */
static void end_tiles(const Winograd *p, Block b, i64 filter, i64 filters) {
  const Window *w = &p->window;
  EACH_TILE(w, b, t, at, z) {
    if (at[2] && t % b.count) continue;
    const i64 left = 4 * at[2], width = min(4 * (b.count - t % b.count), w->output.x - left);
    for (i64 y = 4 * at[1]; y < min(4 * at[1] + 4, w->output.y); y++) {
      const i64 pixel = ((at[0] * p->depth.output + z) * w->output.y + y) * w->output.x + left;
      end_block(&p->y, p->y.result + pixel * w->filters + filter, width, filters);
    }
  }
}

INLINE Planes filter_panel(f32 *points, i64 rows, i64 filters, i64 panel) {
  return planes_at(points + panel * POINTS * (rows * PANEL + GAP), rows,
                   min(PANEL, filters - panel * PANEL));
}

typedef struct {
  i64 filters, channels, rows; /* There is a row for each channel of each tap along the depth. */
  i64 filter, channel, slice, row, column; /* The weight's strides. */
  const Item *weight;
  f32 *points;
} Filters;

#define TURNED 16 /* Rows that are evaluated together. */

/* Lays out the 9 taps of each of some rows, for a panel of filters. */
INLINE void turn_taps(f32 *taps, const Filters *p, i64 first, i64 rows, i64 filter, i64 filters) {
  const Item *weight = p->weight + filter * p->filter;
  if (p->rows == p->channels && p->channel == 9 && p->row == 3 && p->column == 1) {
    pack_rows(taps, PANEL, (Stored){weight + first * 9, 1, p->filter}, 9 * rows, filters);
    return;
  }
  for (i64 row = first; row < first + rows; row++) {
    const Item *from = weight + row % p->channels * p->channel + row / p->channels * p->slice;
    for (int tap = 0; tap < 9; tap++, taps += PANEL)
      pack(taps, (Stored){from + tap / 3 * p->row + tap % 3 * p->column, 0, p->filter}, 1, filters);
  }
}

TASK(evaluate_filters) {
  const Filters *p = arguments;
  for (i64 item = begin, turns = ceil_div(p->rows, TURNED); item < end; item++) {
    const i64 panel = item / turns, first = item % turns * TURNED;
    const i64 rows = min(TURNED, p->rows - first), filters = min(PANEL, p->filters - panel * PANEL);
    const Planes to = filter_panel(p->points, p->rows, p->filters, panel);
    turn_taps(scratch, p, first, rows, panel * PANEL, filters);
    for (i64 row = 0; row < rows; row++)
      for (i64 f = 0; f < filters; f += LANES) {
        f32 *point = to.start + (first + row) * to.width + f;
        BOTH_AXES(evaluate_filter, 3, 6, i, load(scratch + (9 * row + i) * PANEL + f), value,
                  (__builtin_prefetch(point + 2 * PANEL, 1, 2), store(point, value),
                   point += to.plane))
      }
  }
}

KERNEL(pack_weight, Filters, evaluate_filters,
       ceil_div(p->filters, PANEL) * ceil_div(p->rows, TURNED), POINTS * PANEL * TURNED)

INLINE i64 input_rows(const Winograd *p) { return p->block * (p->run + p->depth.taps - 1); }

TASK(forward_parts) {
  const Winograd *p = arguments;
  const Window *w = &p->window;
  i64 counts[3], at[3];
  const i64 tiles = count_tiles(w, counts), panels = ceil_div(w->filters, PANEL);
  const i64 sizes[] = {ceil_div(tiles, p->block), ceil_div(p->depth.output, p->run), p->parts};
  const Planes inputs = planes_at(scratch + round_up(w->channels, 16), input_rows(p), w->channels);
  clear_floats(scratch, w->channels);
  for (i64 item = begin; item < end; item++) {
    locate(at, sizes, 3, item);
    const Block b = block_at(p, at[0] * p->block, tiles, at[1] * p->run);
    const i64 rows = b.count * b.slices;
    const i64 first = share(panels, at[2], p->parts), last = share(panels, at[2] + 1, p->parts);
    evaluate_inputs(inputs, p, p->x, w->channels, b, (Item *)scratch);
    for (i64 panel = first; panel < last; panel++) {
      const i64 filter = panel * PANEL, filters = min(PANEL, w->filters - filter);
      const Planes weights = filter_panel(p->points, p->depth.taps * w->channels, w->filters, panel);
      const Planes sums = planes_at(after_planes(inputs), p->block * p->run, filters);
      const i64 step = w->channels * weights.width;
      Ahead ahead = spread(weights.start, 4 * step, rows, w->channels);
      for (int i = 0; i < POINTS; i++)
        for (i64 tap = 0; tap < p->depth.taps; tap++) {
          const f32 *a = inputs.start + i * inputs.plane + tap * b.count * inputs.width;
          const f32 *taps = weights.start + i * weights.plane + tap * step;
          ahead.start = taps + step + (tap + 1 == p->depth.taps) * GAP;
          tg_panel(&(Product){rows, sums.width, w->channels, {a, inputs.width, 1},
                              {taps, weights.width, 1},
                              for_slice((Target){sums.start + i * sums.plane, sums.width}, !tap, 0),
                              ahead});
        }
      write_outputs(sums, p, p->y.result + filter, p->bias ? p->bias + filter : NULL, filters, b);
    }
    if (p->y.formula) end_tiles(p, b, first * PANEL, min(last * PANEL, w->filters) - first * PANEL);
  }
}

EXPORT void forward(const Winograd *p) {
  i64 counts[3];
  const i64 runs = ceil_div(p->depth.output, p->run);
  const i64 blocks = ceil_div(count_tiles(&p->window, counts), p->block) * runs;
  tg_parallel(forward_parts, p, blocks * p->parts, HEAVY);
}

/* A task sums over its part of the tiles for so many filters, and for at most so many channels. */
#define SIDE 64

/* Adds one block's products to `sums`, which has a row for each tap of each channel. */
INLINE void add_products(Planes sums, Planes inputs, Planes grads, i64 channels, i64 taps, Block b,
                         int is_first) {
  for (int i = 0; i < POINTS; i++)
    for (i64 tap = 0; tap < taps; tap++)
      for (i64 f = 0; f < sums.width; f += PANEL) {
        const f32 *a = inputs.start + i * inputs.plane + tap * b.count * inputs.width;
        f32 *sum = sums.start + i * sums.plane + tap * sums.width + f;
        tg_panel(&(Product){channels, min(PANEL, sums.width - f), b.count * b.slices,
                            {a, 1, inputs.width},
                            {grads.start + i * grads.plane + f, grads.width, 1},
                            for_slice((Target){sum, taps * sums.width}, is_first, 0)});
      }
}

/* Each part of the tiles writes a gradient of its own: (parts, channels, taps, 9, filters). */
TASK(filter_grad_parts) {
  const Winograd *p = arguments;
  const Window *w = &p->window;
  const i64 sizes[] = {p->parts, ceil_div(w->channels, p->side), ceil_div(w->filters, SIDE)};
  i64 counts[3], at[3];
  const i64 tiles = count_tiles(w, counts), taps = p->depth.taps;
  clear_floats(scratch, SIDE);
  for (i64 item = begin; item < end; item++) {
    locate(at, sizes, 3, item);
    const i64 channel = at[1] * p->side, channels = min(p->side, w->channels - channel);
    const i64 filter = at[2] * SIDE, filters = min(SIDE, w->filters - filter);
    const Planes inputs = planes_at(scratch + SIDE, input_rows(p), channels);
    const Planes grads = planes_at(after_planes(inputs), p->block * p->run, filters);
    const Planes sums = planes_at(after_planes(grads), channels * taps, filters);
    const i64 start = share(tiles, at[0], p->parts), last = share(tiles, at[0] + 1, p->parts);
    for (i64 first = start; first < last; first += p->block)
      for (i64 slice = 0; slice < p->depth.output; slice += p->run) {
        const Block b = block_at(p, first, last, slice);
        evaluate_inputs(inputs, p, p->x + channel, channels, b, (Item *)scratch);
        evaluate_gradients(grads, p, p->y.result + filter, filters, b, (Item *)scratch);
        add_products(sums, inputs, grads, channels, taps, b, first == start && !slice);
      }
    for (i64 row = 0; row < channels * taps; row++) {
      f32 *to = p->points + ((at[0] * w->channels + channel) * taps + row) * 9 * w->filters + filter;
      EACH_VECTOR(f, left, filters)
        BOTH_AXES(evaluate_filter_adjoint, 6, 3, i,
                  load(sums.start + i * sums.plane + row * sums.width + f), value,
                  store_some(to + i * w->filters + f, value, left))
    }
  }
}

KERNEL(filter_grad, Winograd, filter_grad_parts,
       p->parts * ceil_div(p->window.channels, p->side) * ceil_div(p->window.filters, SIDE), HEAVY)
