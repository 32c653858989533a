/* Any convolution, as matrix products over patches that are unfolded a block at a time. */
#include "gemm.h"
#include "window.h"

typedef struct {
  Window window;
  i64 block;  /* The pixels that are unfolded at once. */
  i64 parts;  /* What the pixels or the images are cut into. */
  i64 slices; /* What a group's filters, or the rows of an image's gradient, are cut into. */
  f32 *x, *weight, *y;
  const f32 *bias;
} Conv;

INLINE i64 group_channels(const Window *w) { return w->channels / w->groups; }
INLINE i64 group_filters(const Window *w) { return w->filters / w->groups; }
INLINE i64 patch_size(const Window *w) { return area(w->kernel) * group_channels(w); }

/* A whole and odd number of cache lines, so that rows do not share cache sets. */
INLINE i64 patch_stride(const Window *w) { return round_up(patch_size(w), 16) | 16; }

/* Moves the same `length` floats of several patches, whose pixels lie `step` apart. */
INLINE void move_runs(f32 *image, i64 step, f32 *patch, i64 stride, i64 count, i64 length,
                      const int adding) {
  for (; count && length <= LANES; count--, image += step, patch += stride) {
    if (adding) store_some(image, load_some(image, length) + load_some(patch, length), length);
    else store_some(patch, load_some(image, length), length);
  }
  for (; count; count--, image += step, patch += stride) {
    if (adding) add_floats(image, patch, length);
    else copy_floats(patch, image, length);
  }
}

/* Copies the patches of `count` pixels out of `x`, or adds them into its rows `band`. */
INLINE void visit_patches(const Window *w, f32 *x, f32 *patches, i64 pixel, i64 count, Pair band,
                          const int adding) {
  const i64 channels = group_channels(w), stride = patch_stride(w), across = w->kernel.x;
  const i64 sizes[] = {w->batch, w->output.y, w->output.x};
  /* The outputs of a row up to here do not reach beyond its right end. */
  const i64 room = w->input.x + w->padding.x - (across - 1) * w->dilation.x;
  const i64 inner_end = min(w->output.x, ceil_div(max(room, 0), w->stride.x));
  i64 at[3];
  locate(at, sizes, 3, pixel);
  for (i64 run; count; count -= run, patches += run * stride) {
    const i64 first = at[2] * w->stride.x - w->padding.x;
    const int is_inner = first >= 0 && at[2] < inner_end;
    /* Inner pixels go together, and so do taps that lie side by side. */
    const i64 taps = is_inner && w->groups == 1 && w->dilation.x == 1 ? across : 1;
    run = is_inner ? min(count, inner_end - at[2]) : 1;
    for (i64 ky = 0; ky < w->kernel.y; ky++) {
      const i64 row = at[1] * w->stride.y - w->padding.y + ky * w->dilation.y;
      const i64 line = (at[0] * w->input.y + row) * w->input.x;
      for (i64 kx = 0; kx < across; kx += taps) {
        const i64 column = first + kx * w->dilation.x;
        f32 *patch = patches + (ky * across + kx) * channels;
        if (row >= band.y && row < band.x && within(column, w->input.x))
          move_runs(x + (line + column) * w->channels, w->stride.x * w->channels, patch, stride,
                    run, taps * channels, adding);
        else
          for (i64 i = 0; i < run && !adding; i++)
            clear_floats(patch + i * stride, taps * channels);
      }
    }
    at[2] += run - 1;
    advance(at, sizes, 3);
  }
}

static Matrix unfold(const Conv *p, i64 group, i64 pixel, i64 count, f32 *patches) {
  const Window w = p->window;
  visit_patches(&w, p->x + group * group_channels(&w), patches, pixel, count, (Pair){0, w.input.y},
                0);
  return (Matrix){patches, patch_stride(&w), 1};
}

INLINE i64 slice_start(const Conv *p, i64 slice) {
  const i64 filters = group_filters(&p->window);
  return min(filters, share(ceil_div(filters, LANES), slice, p->slices) * LANES);
}

#define EACH_PART(p, at)                                               \
  const i64 counts[] = {p->parts, p->window.groups, p->slices};        \
  for (i64 item = begin, at[3]; item < end && (locate(at, counts, 3, item), 1); item++)

/* The weight is (groups, KH, KW, channels of a group, filters of a group). */
TASK(forward_parts) {
  const Conv *p = arguments;
  const Window *w = &p->window;
  const i64 pixels = w->batch * area(w->output), filters = group_filters(w), depth = patch_size(w);
  EACH_PART(p, at) {
    const i64 first = slice_start(p, at[2]), filter = at[1] * filters + first;
    const i64 last = share(pixels, at[0] + 1, p->parts);
    for (i64 pixel = share(pixels, at[0], p->parts); pixel < last; pixel += p->block) {
      const i64 count = min(p->block, last - pixel);
      tg_gemm(&(Product){count, slice_start(p, at[2] + 1) - first, depth,
                         unfold(p, at[1], pixel, count, scratch + GEMM_SCRATCH),
                         {p->weight + at[1] * depth * filters + first, filters, 1},
                         p->y + pixel * w->filters + filter, w->filters,
                         p->bias ? p->bias + filter : NULL},
              scratch);
    }
  }
}

/* Each part of the pixels writes a gradient of its own, laid out as the weight above. */
TASK(filter_grad_parts) {
  const Conv *p = arguments;
  const Window *w = &p->window;
  const i64 pixels = w->batch * area(w->output), filters = group_filters(w), depth = patch_size(w);
  EACH_PART(p, at) {
    const i64 first = slice_start(p, at[2]), filter = at[1] * filters + first;
    const i64 start = share(pixels, at[0], p->parts), last = share(pixels, at[0] + 1, p->parts);
    f32 *total = p->weight + (at[0] * w->groups + at[1]) * depth * filters + first;
    for (i64 pixel = start; pixel < last; pixel += p->block) {
      const i64 count = min(p->block, last - pixel);
      tg_gemm(&(Product){depth, slice_start(p, at[2] + 1) - first, count,
                         transposed(unfold(p, at[1], pixel, count, scratch + GEMM_SCRATCH)),
                         {p->y + pixel * w->filters + filter, w->filters, 1}, total, filters,
                         pixel > start ? total : NULL, filters},
              scratch);
    }
  }
}

/* The weight is (filters, KH, KW, channels of a group). A part is some whole images, or a band of
 * one, so that no two threads add to one pixel. */
TASK(data_grad_parts) {
  const Conv *p = arguments;
  const Window geometry = p->window, *w = &geometry;
  const i64 channels = group_channels(w), filters = group_filters(w), depth = patch_size(w);
  f32 *patches = scratch + GEMM_SCRATCH;
  EACH_PART(p, at) {
    const i64 image = share(w->batch, at[0], p->parts);
    const i64 after = share(w->batch, at[0] + 1, p->parts);
    const Pair band = {share(w->input.y, at[2], p->slices),
                       share(w->input.y, at[2] + 1, p->slices)};
    const i64 reach = band.y + w->padding.y - (w->kernel.y - 1) * w->dilation.y;
    const i64 top = ceil_div(max(reach, 0), w->stride.y);
    const i64 bottom = min(w->output.y, ceil_div(band.x + w->padding.y, w->stride.y));
    f32 *x = p->x + at[1] * channels;
    const i64 stop = ((after - 1) * w->input.y + band.x) * w->input.x;
    for (i64 pixel = (image * w->input.y + band.y) * w->input.x; pixel < stop; pixel++)
      clear_floats(x + pixel * w->channels, channels);
    const i64 last = ((after - 1) * w->output.y + bottom) * w->output.x;
    for (i64 pixel = (image * w->output.y + top) * w->output.x; pixel < last; pixel += p->block) {
      const i64 count = min(p->block, last - pixel);
      tg_gemm(&(Product){count, depth, filters,
                         {p->y + pixel * w->filters + at[1] * filters, w->filters, 1},
                         {p->weight + at[1] * filters * depth, depth, 1}, patches, patch_stride(w)},
              scratch);
      visit_patches(w, x, patches, pixel, count, band, 1);
    }
  }
}

#define CONV_KERNEL(name, task) \
  KERNEL(name, Conv, task, p->parts * p->window.groups * p->slices, HEAVY)

CONV_KERNEL(forward, forward_parts)
CONV_KERNEL(filter_grad, filter_grad_parts)
CONV_KERNEL(data_grad, data_grad_parts)
