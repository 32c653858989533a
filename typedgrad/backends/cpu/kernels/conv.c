/* Any convolution, as matrix products that read the image where it lies.
 *
 * Pixels that meet the same taps go together, so padding and strides cost no arithmetic. A product
 * finds its operands through two lists, of pixels and of taps. The convolution and its data
 * gradient sum over the taps, and the filter gradient over the pixels. Of an image of halves, what
 * a pair of lists reads is widened first.
 */
#include "gemm.h"
#include "window.h"

#define PIXELS 96 /* The longest lists. */
#define TAPS 264

/* Positions of the target along one axis that meet the same taps. */
typedef struct {
  i64 first, count, source; /* `source` is where the first of them meets its first tap. */
  i64 taps, tap;
} Run;

/* The steps are those of taps.py's `Taps`. */
typedef struct {
  i64 runs, size; /* Of the target. */
  i64 step, source_step, kernel, tap_step, reach;
  i64 stride; /* Of the source, in items. */
} Axis;

/* The target is plain (N, H, W, groups * outer). The packed weight is (groups, panels, KH, KW,
 * inner, width), and a filter gradient has one for each piece of the pixels. */
typedef struct {
  Axis down, across;
  i64 batch, groups, inner, outer; /* A group's channels in the source, and in the target. */
  i64 image_stride, channel_stride, source_size, width;
  i64 parts, bands, slices; /* What the images, their rows and the panels are cut into. */
  const Run *down_runs, *across_runs;
  const Item *source;
  f32 *packed;
  const Item *bias;
  Ending target;
} Conv;

/* An offset in the source, and one in the target or in the packed weight. */
typedef struct {
  i64 source, other;
} Place;

/* c[row.other] += a[row.source + step.source] * b[step.other], for a panel of columns. */
typedef struct {
  const Place *rows, *steps;
  i64 count, depth, columns, adding;
  const f32 *a, *b;
  const Item *bias;
  f32 *c;
  Item *narrowed; /* If present, it is written in place of c, at the offsets of the `pixels`. */
  const Place *pixels;
} Listed;

INLINE void tile(const int height, const int vectors, const Listed *p, i64 first) {
  Vector sums[8][PANEL / LANES];
  const f32 *a[8], *b = p->b;
  const Place *rows = p->rows + first;
  const i64 count = p->count - first;
  UNROLLED for (int r = 0; r < height; r++) {
    const i64 row = min(r, count - 1);
    a[r] = p->a + rows[row].source;
    if (IS_HALF && p->narrowed) __builtin_prefetch(p->narrowed + p->pixels[first + row].other, 1);
    else __builtin_prefetch(p->c + rows[row].other, 1);
    UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
  }
  for (const Place *step = p->steps, *end = step + p->depth; step < end; step++) {
    Vector across[PANEL / LANES];
    UNROLLED for (int v = 0; v < vectors; v++) across[v] = load(b + step->other + v * LANES);
    UNROLLED for (int r = 0; r < height; r++) {
      const Vector down = splat(a[r][step->source]);
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += down * across[v];
    }
  }
  const Listed own = *p; /* A copy, which stores cannot alias. */
  UNROLLED for (int r = 0; r < height; r++) {
    if (r >= count) return;
    f32 *c = own.c + rows[r].other;
    UNROLLED for (int v = 0; v < vectors; v++) {
      const i64 left = v < vectors - 1 ? LANES : own.columns - v * LANES;
      sums[r][v] +=
          own.adding ? load_some(c + v * LANES, left) : load_or(own.bias, v * LANES, left, 0);
      if (IS_HALF && own.narrowed)
        store_some(own.narrowed + own.pixels[first + r].other + v * LANES, sums[r][v], left);
      else store_some(c + v * LANES, sums[r][v], left);
    }
  }
}

INLINE void tiles(const int vectors, const Listed *p) {
  const int height = vectors == 1 ? 8 : 6;
  i64 first = 0;
  for (; p->count - first > 3; first += height) tile(height, vectors, p, first);
  if (first < p->count) tile(3, vectors, p, first);
}

static void multiply(const Listed *p) {
  const i64 vectors = ceil_div(p->columns, LANES);
  if (vectors == 1) tiles(1, p);
  if (vectors == 2) tiles(2, p);
#if PANEL == 4 * LANES
  if (vectors == 3) tiles(3, p);
  if (vectors == 4) tiles(4, p);
#endif
}

INLINE i64 panel_size(const Conv *p) {
  return p->down.kernel * p->across.kernel * p->inner * p->width;
}

/* This and the next take a Conv or a Packing. */
#define panel_count(p) (p->groups * ceil_div(p->outer, p->width))

/* Steps through the panels from `begin` up to `end`, each at a `column` of its `group`. */
#define EACH_PANEL(p, begin, end)                                                       \
  for (i64 panel = begin, group = panel / ceil_div(p->outer, p->width),                 \
           column = panel % ceil_div(p->outer, p->width) * p->width;                    \
       panel < end; panel++, column += p->width, column >= p->outer && (group++, column = 0))

/* What one item works on: the pixels of a pair of runs, and some panels. */
typedef struct {
  Run down, across;
  i64 first_panel, last_panel;
  f32 *packed;
} Region;

/* Lists `count` of a region's taps, each with all its channels, from the `first` on. */
static void list_taps(const Conv *p, const Region *r, Place *taps, i64 first, i64 count) {
  const i64 sizes[] = {r->down.taps, r->across.taps, p->inner};
  const i64 source_step = p->channel_stride, width = p->width;
  i64 at[3];
  locate(at, sizes, 3, first);
  for (i64 run; count; count -= run, taps += run, at[2] = 0, advance(at, sizes, 2)) {
    const i64 tap = (r->down.tap + at[0] * p->down.tap_step) * p->across.kernel + r->across.tap +
                    at[1] * p->across.tap_step;
    Place next = {at[0] * p->down.reach * p->down.stride +
                      at[1] * p->across.reach * p->across.stride + at[2] * source_step,
                  (tap * p->inner + at[2]) * width};
    run = min(count, p->inner - at[2]);
    for (i64 i = 0; i < run; i++, next.source += source_step, next.other += width) taps[i] = next;
  }
}

/* Scratch memory holds a panel of gy, and for halves the widened patches and the f32 sums. */
#define PATCH_ROW (TAPS + 40) /* Room for a vector too many, and an odd number of cache lines. */
#define PATCHES_AT (PIXELS * PANEL)
#define SUMS_AT (PATCHES_AT + PIXELS * PATCH_ROW)
#define MOST_PANELS 64 /* Whose sums wait at once. */

/* Widens what each pixel meets at each tap to a row of `patches`. Halves lie channels last, so taps
 * come in runs that are adjacent in the source. */
static void widen_patches(const Conv *p, i64 group, const Place *pixels, i64 count,
                          const Place *taps, i64 depth, f32 *patches) {
  const Item *source = p->source + group * p->inner;
  i64 furthest = 0;
  for (i64 i = 0; i < count; i++) furthest = max(furthest, pixels[i].source);
  for (i64 first = 0, run; first < depth; first += run) {
    const i64 tap = taps[first].source;
    run = 1;
    while (run < min(LANES, depth - first) && taps[first + run].source == tap + run) run++;
    f32 *to = patches + first;
    /* Whole vectors are quicker. The next run overwrites what is too much. */
    if (group * p->inner + furthest + tap + LANES <= p->source_size)
      for (i64 i = 0; i < count; i++, to += PATCH_ROW)
        store(to, load(source + (pixels[i].source + tap)));
    else
      for (i64 i = 0; i < count; i++, to += PATCH_ROW)
        store(to, load_some(source + (pixels[i].source + tap), run));
  }
}

/* The source of a group, as the tiles read it. */
INLINE const f32 *source_of(const Conv *p, i64 group, const f32 *scratch) {
  return IS_HALF ? scratch + PATCHES_AT
                 : (const f32 *)p->source + group * p->inner * p->channel_stride;
}

/* A list of taps, as it applies to widened patches. */
INLINE const Place *in_patches(Place *room, const Place *taps, i64 depth) {
  for (i64 i = 0; IS_HALF && i < depth; i++) room[i] = (Place){i, taps[i].other};
  return IS_HALF ? room : taps;
}

INLINE i64 first_channel(const Conv *p, i64 panel) {
  const i64 in_group = ceil_div(p->outer, p->width);
  return panel / in_group * p->outer + panel % in_group * p->width;
}

/* Adjacent pixels go together. */
static void end_pixels(const Conv *p, const Region *r, const Place *pixels, i64 count) {
  const i64 channels = p->groups * p->outer, first = first_channel(p, r->first_panel);
  const i64 columns = first_channel(p, r->last_panel) - first;
  for (i64 i = 0, run; i < count; i += run) {
    run = 1;
    while (i + run < count && pixels[i + run].other == pixels[i].other + run * channels) run++;
    end_block(&p->target, p->target.result + pixels[i].other + first, run, columns);
  }
}

typedef void Visit(const Conv *p, const Region *r, Place *pixels, i64 count, f32 *scratch);

static void sum_over_taps(const Conv *p, const Region *r, Place *pixels, i64 count, f32 *scratch) {
  Place taps[TAPS], room[TAPS], rows[PIXELS];
  const i64 all = r->down.taps * r->across.taps * p->inner, slices = max(ceil_div(all, TAPS), 1);
  const i64 width = p->width;
  for (i64 i = 0; IS_HALF && i < count; i++) rows[i] = (Place){i * PATCH_ROW, i * width};
  for (i64 slice = 0; slice < slices; slice++) {
    const i64 first = share(all, slice, slices), depth = share(all, slice + 1, slices) - first;
    list_taps(p, r, taps, first, depth);
    const Place *steps = in_patches(room, taps, depth);
    EACH_PANEL(p, r->first_panel, r->last_panel) {
      const i64 channel = group * p->outer + column, columns = min(width, p->outer - column);
      f32 *sums = scratch + SUMS_AT + (slices > 1) * (panel - r->first_panel) * PIXELS * width;
      if (IS_HALF && (!column || panel == r->first_panel))
        widen_patches(p, group, pixels, count, taps, depth, scratch + PATCHES_AT);
      multiply(&(Listed){IS_HALF ? rows : pixels, steps, count, depth, columns, slice > 0,
                         source_of(p, group, scratch), r->packed + panel * panel_size(p),
                         p->bias ? p->bias + channel : NULL,
                         IS_HALF ? sums : (f32 *)p->target.result + channel,
                         slice == slices - 1 ? p->target.result + channel : NULL, pixels});
    }
  }
  if (p->target.formula) end_pixels(p, r, pixels, count);
}

static void sum_over_pixels(const Conv *p, const Region *r, Place *pixels, i64 count,
                            f32 *scratch) {
  Place taps[TAPS], room[TAPS], steps[PIXELS];
  const i64 all = r->down.taps * r->across.taps * p->inner, width = p->width;
  for (i64 i = 0; i < count; i++)
    steps[i] = (Place){IS_HALF ? i * PATCH_ROW : pixels[i].source, i * width};
  for (i64 first = 0; first < all; first += TAPS) {
    const i64 depth = min(TAPS, all - first);
    list_taps(p, r, taps, first, depth);
    const Place *rows = in_patches(room, taps, depth);
    EACH_PANEL(p, r->first_panel, r->last_panel) {
      const i64 columns = min(width, p->outer - column);
      const Item *grads = p->target.result + group * p->outer + column;
      for (i64 i = 0; i < count; i++)
        EACH_VECTOR(j, left, columns)
          store(scratch + i * width + j, load_some(grads + pixels[i].other + j, left));
      if (IS_HALF && (!column || panel == r->first_panel))
        widen_patches(p, group, pixels, count, taps, depth, scratch + PATCHES_AT);
      multiply(&(Listed){rows, steps, depth, count, round_up(columns, LANES), 1,
                         source_of(p, group, scratch), scratch, NULL,
                         r->packed + panel * panel_size(p)});
    }
  }
}

/* Lists the pixels of a region that lie in some images and rows, and visits them in blocks. */
static void visit_region(const Conv *p, const Region *r, Pair images, Pair rows, Visit *visit,
                         f32 *scratch) {
  const Axis down = p->down, across = p->across;
  const i64 top = ceil_div(max(rows.y - r->down.first, 0), down.step);
  const i64 bottom = min(r->down.count, ceil_div(max(rows.x - r->down.first, 0), down.step));
  const i64 channels = p->groups * p->outer, columns = r->across.count;
  Place pixels[PIXELS];
  i64 count = 0;
  for (i64 image = images.y; image < images.x; image++)
    for (i64 i = top; i < bottom; i++) {
      const i64 line = image * down.size + r->down.first + i * down.step;
      const i64 row = r->down.source + i * down.source_step;
      Place next = {image * p->image_stride + row * down.stride + r->across.source * across.stride,
                    (line * across.size + r->across.first) * channels};
      for (i64 j = 0; j < columns; j++) {
        pixels[count++] = next;
        next.source += across.source_step * across.stride, next.other += across.step * channels;
        if (count == PIXELS) visit(p, r, pixels, count, scratch), count = 0;
      }
    }
  if (count) visit(p, r, pixels, count, scratch);
}

static void visit_item(const Conv *p, i64 item, Visit *visit, f32 *scratch) {
  const i64 counts[] = {p->parts, p->bands, p->slices}, panels = panel_count(p);
  i64 at[3];
  locate(at, counts, 3, item);
  const Pair images = {share(p->batch, at[0], p->parts), share(p->batch, at[0] + 1, p->parts)};
  const i64 height = p->down.size;
  const Pair rows = {share(height, at[1], p->bands), share(height, at[1] + 1, p->bands)};
  Region r = {.first_panel = share(panels, at[2], p->slices),
              .last_panel = share(panels, at[2] + 1, p->slices),
              .packed = p->packed};
  if (visit == sum_over_pixels) {
    r.packed += item / p->slices * panels * panel_size(p);
    clear_floats(r.packed + r.first_panel * panel_size(p),
                 (r.last_panel - r.first_panel) * panel_size(p));
  }
  for (const i64 last = r.last_panel; r.first_panel < last; r.first_panel = r.last_panel) {
    r.last_panel = IS_HALF ? min(last, r.first_panel + MOST_PANELS) : last;
    for (i64 i = 0; i < p->down.runs; i++)
      for (i64 j = 0; j < p->across.runs; j++) {
        r.down = p->down_runs[i], r.across = p->across_runs[j];
        visit_region(p, &r, images, rows, visit, scratch);
      }
  }
}

TASK(correlate_items) {
  for (i64 item = begin; item < end; item++) visit_item(arguments, item, sum_over_taps, scratch);
}

TASK(filter_grad_items) {
  for (i64 item = begin; item < end; item++) visit_item(arguments, item, sum_over_pixels, scratch);
}

/* The weight is plain (filters, channels of a group, KH, KW). */
typedef struct {
  i64 groups, inner, outer, taps, width, adjoint, pieces;
  Item *weight;
  f32 *packed;
} Packing;

INLINE i64 packed_size(const Packing *p) { return p->taps * p->inner * p->width; }

/* Some of the `inner` channels at a time are turned in scratch memory, and their rows then go to
 * their places. */
TASK(pack_panels) {
  const Packing *p = arguments;
  const i64 taps = p->taps, inner = p->inner, most = p->adjoint ? 1 : ceil_div(256, taps);
  const i64 column_step = p->adjoint ? taps : inner * taps;
  EACH_PANEL(p, begin, end) {
    const i64 columns = min(p->width, p->outer - column), width = round_up(columns, LANES);
    const Item *from = p->weight + group * inner * p->outer * taps + column * column_step;
    f32 *to = p->packed + panel * packed_size(p);
    for (i64 first = 0; first < inner; first += most) {
      const i64 count = min(most, inner - first), at = first * taps * (p->adjoint ? p->outer : 1);
      pack(scratch, (Stored){from + at, 1, column_step}, count * taps, columns);
      for (i64 tap = 0; tap < taps; tap++)
        for (i64 i = 0; i < count; i++)
          copy_floats(to + (tap * inner + first + i) * p->width, scratch + (i * taps + tap) * width,
                      width);
    }
  }
}

DEFINE_TRANSPOSE(transpose_sums, Item, f32)

/* The reverse, which also adds up the pieces. */
TASK(unpack_panels) {
  const Packing *p = arguments;
  const i64 taps = p->taps, inner = p->inner, most = ceil_div(256, taps);
  const i64 pieces = p->pieces, piece_size = panel_count(p) * packed_size(p);
  EACH_PANEL(p, begin, end) {
    const i64 columns = min(p->width, p->outer - column), width = round_up(columns, LANES);
    Item *to = p->weight + (group * p->outer + column) * inner * taps;
    for (i64 first = 0; first < inner; first += most) {
      const i64 count = min(most, inner - first);
      for (i64 piece = 0; piece < pieces; piece++) {
        const f32 *from = p->packed + piece * piece_size + panel * packed_size(p);
        for (i64 tap = 0; tap < taps; tap++)
          for (i64 i = 0; i < count; i++) {
            const f32 *row = from + (tap * inner + first + i) * p->width;
            if (piece) add_floats(scratch + (i * taps + tap) * width, row, width);
            else copy_floats(scratch + (i * taps + tap) * width, row, width);
          }
      }
      transpose_sums(to + first * taps, inner * taps, scratch, width, columns, count * taps);
    }
  }
}

KERNEL(pack_weight, Packing, pack_panels, panel_count(p), 2 * packed_size(p))
KERNEL(correlate, Conv, correlate_items, p->parts * p->bands * p->slices, HEAVY)
KERNEL(filter_grad, Conv, filter_grad_items, p->parts * p->bands * p->slices, HEAVY)
KERNEL(unpack_weight, Packing, unpack_panels, panel_count(p), (1 + p->pieces) * packed_size(p))

/* For a product with the weight as it lies: the patches are plain (pixels, channels, KH, KW). */
typedef struct {
  Window window;
  i64 image, channel, row, column; /* The strides of x. */
  Item *x, *patches;
} Unfolding;

TASK(unfold_pixels) {
  const Unfolding p = *(const Unfolding *)arguments; /* A copy, which stores cannot alias. */
  const Window w = p.window;
  const i64 sizes[] = {w.batch, w.output.y, w.output.x}, taps = area(w.kernel);
  i64 at[3];
  locate(at, sizes, 3, begin);
  for (i64 pixel = begin; pixel < end; pixel++, advance(at, sizes, 3)) {
    Item *to = p.patches + pixel * w.channels * taps;
    for (i64 ky = 0; ky < w.kernel.y; ky++)
      for (i64 kx = 0; kx < w.kernel.x; kx++, to++) {
        const i64 y = at[1] * w.stride.y - w.padding.y + ky * w.dilation.y;
        const i64 x = at[2] * w.stride.x - w.padding.x + kx * w.dilation.x;
        static const Item zero;
        const int inside = within(y, w.input.y) && within(x, w.input.x);
        const Item *from = inside ? p.x + at[0] * p.image + y * p.row + x * p.column : &zero;
        const i64 step = inside ? p.channel : 0;
        if (taps == 1 && step == 1) memcpy(to, from, w.channels * ITEM_BYTES);
        else
          for (i64 c = 0; c < w.channels; c++) to[c * taps] = from[c * step];
      }
  }
}

KERNEL(unfold, Unfolding, unfold_pixels, p->window.batch * area(p->window.output),
       4 * p->window.channels * area(p->window.kernel))

/* The adjoint, to a plain (N, H, W, C). */
TASK(fold_pixels) {
  const Unfolding p = *(const Unfolding *)arguments;
  const Window w = p.window;
  const i64 sizes[] = {w.batch, w.input.y, w.input.x}, taps = area(w.kernel);
  i64 at[3];
  locate(at, sizes, 3, begin);
  for (i64 pixel = begin; pixel < end; pixel++, advance(at, sizes, 3))
    for (i64 first = 0; first < w.channels; first += SCRATCH_FLOATS) {
      const i64 count = min(SCRATCH_FLOATS, w.channels - first);
      clear_floats(scratch, count);
      for (i64 ky = 0; ky < w.kernel.y; ky++) {
        const i64 y = at[1] + w.padding.y - ky * w.dilation.y;
        if (y % w.stride.y || !within(y / w.stride.y, w.output.y)) continue;
        for (i64 kx = 0; kx < w.kernel.x; kx++) {
          const i64 x = at[2] + w.padding.x - kx * w.dilation.x;
          if (x % w.stride.x || !within(x / w.stride.x, w.output.x)) continue;
          const i64 patch = (at[0] * w.output.y + y / w.stride.y) * w.output.x + x / w.stride.x;
          const Item *from = p.patches + (patch * w.channels + first) * taps + ky * w.kernel.x + kx;
          for (i64 c = 0; c < count; c++) scratch[c] += get(from + c * taps);
        }
      }
      copy_floats(p.x + pixel * w.channels + first, scratch, count);
    }
}

KERNEL(fold, Unfolding, fold_pixels, p->window.batch * area(p->window.input),
       4 * p->window.channels * area(p->window.kernel))
