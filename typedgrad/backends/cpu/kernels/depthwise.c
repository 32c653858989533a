/* The usual depthwise convolutions, whose taps along a row are few and adjacent.
 *
 * A piece of a row stays in registers, so each of its sources is loaded once for all the taps that
 * meet it. channelwise.c does the other windows.
 */
#include "ending.h"
#include "pool.h"
#include "vector.h"
#include "window.h"

#define PIECE 8 /* Pixels. */
#define WIDEST_WINDOW 7
#define EACH_WINDOW(f) f(3, 1) f(3, 2) f(5, 1) f(5, 2) f(7, 1) f(7, 2)

/* Runs `step` for each pixel `n` that meets a source `x` at a `tap`. `inside` has a bit for each. */
#define EACH_MEETING(width, stride, inside, image, at, channels, left, step) \
  UNROLLED for (int j = 0; j < (PIECE - 1) * stride + width; j++) {         \
    if (!(inside >> j & 1)) continue;                                       \
    const Vector x = load_some(image + (at + j * channels), left);          \
    UNROLLED for (int tap = 0; tap < width; tap++) {                        \
      const int n = (j - tap) / stride;                                     \
      if (j >= tap && (j - tap) % stride == 0 && n < PIECE) step;           \
    }                                                                       \
  }

/* A bit for each of `count` columns from the `first` on that lies within a row of this `size`. */
INLINE u32 columns_inside(i64 first, i64 count, i64 size) {
  const i64 from = max(-first, 0), to = min(count, size - first);
  return from < to ? (1u << to) - (1u << from) : 0;
}

/* Up to PIECE outputs of a row. */
typedef struct {
  i64 pixel, count;
  i64 top, source; /* The row and the pixel of the input where the first window begins. */
  u32 inside;
} Piece;

INLINE i64 count_pieces(const Window *w) {
  return w->batch * w->output.y * ceil_div(w->output.x, PIECE);
}

INLINE Piece piece_at(const Window *w, const i64 at[3]) {
  const i64 column = at[2] * PIECE, count = min(PIECE, w->output.x - column);
  const i64 top = at[1] * w->stride.y - w->padding.y, first = column * w->stride.x - w->padding.x;
  return (Piece){(at[0] * w->output.y + at[1]) * w->output.x + column, count, top,
                 (at[0] * w->input.y + top) * w->input.x + first,
                 columns_inside(first, (count - 1) * w->stride.x + w->kernel.x, w->input.x)};
}

#define EACH_PIECE(w, begin, end, at)                                                  \
  const i64 sizes[] = {(w)->batch, (w)->output.y, ceil_div((w)->output.x, PIECE)};     \
  i64 at[3];                                                                           \
  locate(at, sizes, 3, begin);                                                         \
  for (i64 left_ = (end) - (begin); left_--; advance(at, sizes, 3))

/* Over all the vectors of channels, this fetches so many whole `pixels` from `start` on. The
 * processor does not foresee reads that jump from pixel to pixel. */
#define FETCH_SHARE(pixels, start, c, for_writing, level)               \
  UNROLLED for (int i_ = 0; i_ < pixels * LANES; i_ += 64 / ITEM_BYTES) \
    __builtin_prefetch(start + (c * pixels + i_), for_writing, level)

/* Those that the piece below will be the first to read. */
INLINE void fetch_sources(const int stride, const Window *w, const Item *x, Piece piece, i64 c) {
  for (i64 row = 0; row < min(w->stride.y, w->kernel.y); row++) {
    const i64 below = w->stride.y + (w->kernel.y - 1 - row) * w->dilation.y;
    FETCH_SHARE(PIECE * stride, x + (piece.source + below * w->input.x) * w->channels, c, 0, 2);
  }
}

typedef struct {
  Window window;
  const Item *x, *weight, *bias; /* The weight is (KH, KW, C). */
  Ending y;
} Depthwise;

INLINE void convolve(const int width, const int stride, const Depthwise *given, Piece piece) {
  const Depthwise p = *given; /* A copy, which stores cannot alias. */
  const Window w = p.window;
  const i64 channels = w.channels;
  EACH_VECTOR(c, left, channels) {
    Vector totals[PIECE], taps[WIDEST_WINDOW];
    UNROLLED for (int n = 0; n < PIECE; n++) totals[n] = load_or(p.bias, c, left, 0);
    for (i64 ky = 0; ky < w.kernel.y; ky++) {
      if (!within(piece.top + ky * w.dilation.y, w.input.y)) continue;
      const i64 at = (piece.source + ky * w.dilation.y * w.input.x) * channels + c;
      UNROLLED for (int t = 0; t < width; t++)
        taps[t] = load_some(p.weight + (ky * width + t) * channels + c, left);
      EACH_MEETING(width, stride, piece.inside, p.x, at, channels, left, totals[n] += taps[tap] * x)
    }
    Item *y = p.y.result + piece.pixel * channels + c;
    fetch_sources(stride, &w, p.x, piece, c);
    FETCH_SHARE(PIECE, p.y.result + (piece.pixel + PIECE) * channels, c, 1, 3);
    UNROLLED for (int n = 0; n < PIECE; n++) {
      if (n < piece.count) store_some(y + n * channels, totals[n], left);
    }
  }
}

#define DEFINE_FORWARD(width, stride)                                       \
  static void forward_##width##_##stride(const Depthwise *p, Piece piece) { \
    convolve(width, stride, p, piece);                                      \
  }
#define LIST_FORWARD(width, stride) [width][stride] = forward_##width##_##stride,
EACH_WINDOW(DEFINE_FORWARD)
static void (*const forwards[][3])(const Depthwise *, Piece) = {EACH_WINDOW(LIST_FORWARD)};

TASK(convolve_pieces) {
  const Depthwise *p = arguments;
  const Window *w = &p->window;
  EACH_PIECE(w, begin, end, at) {
    const Piece piece = piece_at(w, at);
    forwards[w->kernel.x][w->stride.x](p, piece);
    end_block(&p->y, p->y.result + piece.pixel * w->channels, piece.count, w->channels);
  }
}

KERNEL(forward, Depthwise, convolve_pieces, count_pieces(&p->window),
       PIECE * (p->window.channels + 32) * (p->window.kernel.x + 1))

/* Adds to `sums`, which are (vectors of channels, KH, KW, LANES). */
INLINE void correlate(const int width, const int stride, const FilterGrad *given, Piece piece,
                      f32 *sums) {
  const FilterGrad p = *given;
  const Window w = p.window;
  const i64 channels = w.channels;
  EACH_VECTOR(c, left, channels) {
    Vector grads[PIECE], totals[WIDEST_WINDOW];
    const Item *gy = p.gy + piece.pixel * channels + c;
    fetch_sources(stride, &w, p.x, piece, c);
    FETCH_SHARE(PIECE, p.gy + (piece.pixel + 2 * PIECE) * channels, c, 0, 2);
    UNROLLED for (int n = 0; n < PIECE; n++)
      grads[n] = n < piece.count ? load_some(gy + n * channels, left) : splat(0);
    for (i64 ky = 0; ky < w.kernel.y; ky++, sums += width * LANES) {
      if (!within(piece.top + ky * w.dilation.y, w.input.y)) continue;
      const i64 at = (piece.source + ky * w.dilation.y * w.input.x) * channels + c;
      UNROLLED for (int t = 0; t < width; t++) totals[t] = load(sums + t * LANES);
      EACH_MEETING(width, stride, piece.inside, p.x, at, channels, left,
                   totals[tap] += grads[n] * x)
      UNROLLED for (int t = 0; t < width; t++) store(sums + t * LANES, totals[t]);
    }
  }
}

#define DEFINE_BACK(width, stride)                                                   \
  static void back_##width##_##stride(const FilterGrad *p, Piece piece, f32 *sums) { \
    correlate(width, stride, p, piece, sums);                                        \
  }
#define LIST_BACK(width, stride) [width][stride] = back_##width##_##stride,
EACH_WINDOW(DEFINE_BACK)
static void (*const backs[][3])(const FilterGrad *, Piece, f32 *) = {EACH_WINDOW(LIST_BACK)};

#define LONGEST_SUM 128 /* In pieces. Longer ones are taken in parts, or f32 would lose digits. */

TASK(correlate_parts) {
  const FilterGrad *p = arguments;
  const Window *w = &p->window;
  const i64 channels = w->channels, taps = area(w->kernel), pieces = count_pieces(w);
  for (i64 part = begin; part < end; part++) {
    f32 *totals = p->totals + part * taps * channels;
    const i64 last = share(pieces, part + 1, p->parts);
    clear_floats(totals, taps * channels);
    for (i64 first = share(pieces, part, p->parts); first < last; first += LONGEST_SUM) {
      clear_floats(scratch, taps * round_up(channels, LANES));
      EACH_PIECE(w, first, min(last, first + LONGEST_SUM), at)
        backs[w->kernel.x][w->stride.x](p, piece_at(w, at), scratch);
      for (i64 tap = 0; tap < taps; tap++)
        for (i64 c = 0; c < channels; c += LANES)
          add_floats(totals + tap * channels + c, scratch + c * taps + tap * LANES,
                     min(channels - c, LANES));
    }
  }
}

KERNEL(filter_grad, FilterGrad, correlate_parts, p->parts, HEAVY)
