/* Attention, a block of scores at a time. Going backward, the scores are computed again. */
#include "gemm.h"

#define QUERIES 96
#define KEYS 256
#define STRIP 24 /* Rows of a product that skip the same part of a causal block. */
#define SCORE_ROW (KEYS + 16)

typedef struct {
  i64 batch, head, row, column;
} Strides;

/* Results and gradients are plain (batch, length, heads, features). */
typedef struct {
  i64 batch, heads, queries, keys, features, values, causal;
  f64 scale;
  Strides query_strides, key_strides, value_strides, mask_strides;
  const f32 *query, *key, *value, *mask;
  f32 *y;
  f32 *moments; /* For each query: its greatest score, and 1 / the sum of its odds. */
  const f32 *gy;
  f32 *query_grad, *key_grad, *value_grad;
} Attention;

typedef struct {
  i64 image, head;
  Matrix query, key, value, mask;
} Head;

INLINE Matrix matrix_of(const f32 *array, Strides s, i64 image, i64 head) {
  return (Matrix){array ? array + image * s.batch + head * s.head : NULL, s.row, s.column};
}

static Head head_of(const Attention *p, i64 flat) {
  const i64 image = flat / p->heads, head = flat % p->heads;
  return (Head){image, head, matrix_of(p->query, p->query_strides, image, head),
                matrix_of(p->key, p->key_strides, image, head),
                matrix_of(p->value, p->value_strides, image, head),
                matrix_of(p->mask, p->mask_strides, image, head)};
}

INLINE i64 place(const Attention *p, const Head *h, i64 row, i64 length, i64 features) {
  return ((h->image * length + row) * p->heads + h->head) * features;
}

INLINE i64 keys_seen(const Attention *p, i64 queries) {
  return p->causal ? min(p->keys, queries) : p->keys;
}

/* A block of queries against a block of keys. Under a causal mask, products skip the corner that no
 * query sees. */
typedef struct {
  i64 query, queries, key, keys;
} Block;

INLINE i64 seen_by(const Attention *p, Block b, i64 row) {
  return max(0, min(b.keys, keys_seen(p, b.query + row + 1) - b.key));
}

INLINE i64 first_to_see(const Attention *p, Block b, i64 column) {
  return p->causal ? max(0, b.key + column - b.query) : 0;
}

/* scores = left * transposed(right), where they are seen. */
static void compare(const Attention *p, Block b, Matrix left, Matrix right, i64 depth, f32 *scores,
                    f32 *scratch) {
  if (b.queries <= 3) { /* As in decoding: packing the keys would take longer than using them. */
    for (i64 row = 0; row < b.queries; row++)
      store(scores + row * SCORE_ROW + round_up(b.keys, LANES) - LANES, splat(0));
    return tg_gemm(&(Product){b.queries, b.keys, depth, left, transposed(right), scores, SCORE_ROW},
                   scratch);
  }
  for (i64 column = 0; column < b.keys; column += PANEL) {
    const i64 columns = min(PANEL, b.keys - column), width = round_up(columns, LANES);
    const i64 row = first_to_see(p, b, column);
    f32 *c = scores + row * SCORE_ROW + column;
    for (i64 k = 0; k < depth; k += KEYS) {
      tg_pack(scratch, transposed(corner(right, column, k)), min(KEYS, depth - k), columns);
      tg_panel(&(Product){b.queries - row, width, min(KEYS, depth - k), corner(left, row, k),
                          {scratch, width, 1}, c, SCORE_ROW, k ? c : NULL, SCORE_ROW});
    }
  }
}

/* c += weights * x, with a row for each query, or `for_keys` the same with transposed weights. */
static void mix(const Attention *p, Block b, int for_keys, const f32 *weights, Matrix x,
                i64 columns, f32 *c, i64 c_row, int is_first, f32 *scratch) {
  const i64 rows = for_keys ? b.keys : b.queries, depth = for_keys ? b.queries : b.keys;
  const i64 strip = seen_by(p, b, 0) < b.keys ? STRIP : rows;
  const Matrix a = {weights, for_keys ? 1 : SCORE_ROW, for_keys ? SCORE_ROW : 1};
  if (rows <= 3 && !for_keys)
    return tg_gemm(&(Product){rows, columns, depth, a, x, c, c_row, is_first ? NULL : c, c_row},
                   scratch);
  for (i64 column = 0; column < columns; column += PANEL) {
    const i64 some = min(PANEL, columns - column), width = round_up(some, LANES);
    tg_pack(scratch, corner(x, 0, column), depth, some);
    for (i64 row = 0; row < rows; row += strip) {
      const i64 count = min(strip, rows - row), from = for_keys ? first_to_see(p, b, row) : 0;
      const i64 to = for_keys ? depth : seen_by(p, b, row + count - 1);
      f32 *part = c + row * c_row + column;
      if (from < to)
        tg_panel(&(Product){count, some, to - from, corner(a, row, from),
                            {scratch + from * width, width, 1}, part, c_row,
                            is_first ? NULL : part, c_row});
    }
  }
}

INLINE void clear_beyond(f32 *row, i64 padded, i64 keys) {
  for (i64 i = padded; i < min(keys, padded + STRIP); i += LANES) store(row + i, splat(0));
}

/* Scales and masks the scores that a query sees, pads them to whole vectors with minus infinity,
 * and gives their number. Beyond them it leaves zeros, as far as `mix` reads. */
INLINE i64 mask_row(const Attention *p, const Head *h, Block b, i64 row, f32 *scores, f32 *spare) {
  const i64 seen = seen_by(p, b, row), padded = round_up(seen, LANES);
  const f32 scale = p->scale, *mask = NULL;
  if (h->mask.start) mask = corner(h->mask, b.query + row, b.key).start;
  if (mask && h->mask.column != 1) {
    tg_pack(spare, (Matrix){mask, 0, h->mask.column}, 1, b.keys);
    mask = spare;
  }
  EACH_VECTOR(i, left, seen) {
    const Vector masked = load(scores + i) * scale + load_or(mask, i, left, 0);
    store(scores + i, left >= LANES ? masked : pick(first_lanes(left), masked, splat(-INFINITY)));
  }
  clear_beyond(scores, padded, b.keys);
  return padded;
}

INLINE void scale_floats(f32 *x, f32 scale, i64 count) {
  EACH_VECTOR(i, left, count) store_some(x + i, load_some(x + i, left) * scale, left);
}

TASK(forward_blocks) {
  const Attention *p = arguments;
  const i64 blocks = ceil_div(p->queries, QUERIES), y_row = p->heads * p->values;
  f32 *scores = scratch + GEMM_SCRATCH;
  for (i64 item = begin; item < end; item++) {
    const Head h = head_of(p, item / blocks);
    const i64 query = item % blocks * QUERIES, queries = min(QUERIES, p->queries - query);
    f32 *y = p->y + place(p, &h, query, p->queries, p->values);
    f32 *moments = p->moments + 2 * (item / blocks * p->queries + query);
    f32 tops[QUERIES], sums[QUERIES];
    i64 lengths[QUERIES];
    /* Finite, so that a query that sees no key gets odds of 0. */
    for (i64 r = 0; r < queries; r++) tops[r] = -__FLT_MAX__, sums[r] = 0;
    for (i64 key = 0, last = keys_seen(p, query + queries); key < last; key += KEYS) {
      const Block b = {query, queries, key, min(KEYS, last - key)};
      compare(p, b, corner(h.query, query, 0), corner(h.key, key, 0), p->features, scores, scratch);
      for (i64 r = 0; r < queries; r++) {
        lengths[r] = mask_row(p, &h, b, r, scores + r * SCORE_ROW, scratch);
        const f32 top = max_floats(scores + r * SCORE_ROW, lengths[r]);
        if (key && top > tops[r]) {
          const f32 fade = vector_odds(splat(tops[r] - top))[0];
          sums[r] *= fade;
          scale_floats(y + r * y_row, fade, p->values);
        }
        tops[r] = top > tops[r] ? top : tops[r];
      }
      for (i64 r = 0; r < queries; r++) {
        Vector sum = {0};
        for (f32 *at = scores + r * SCORE_ROW, *stop = at + lengths[r]; at < stop; at += LANES) {
          const Vector odds = vector_odds(load(at) - tops[r]);
          store(at, odds), sum += odds;
        }
        sums[r] += sum_lanes(sum);
      }
      mix(p, b, 0, scores, corner(h.value, key, 0), p->values, y, y_row, !key, scratch);
    }
    for (i64 r = 0; r < queries; r++) {
      moments[2 * r] = tops[r], moments[2 * r + 1] = sums[r] == 0 ? 0 : 1 / sums[r];
      scale_floats(y + r * y_row, moments[2 * r + 1], p->values);
    }
  }
}

TASK(backward_heads) {
  const Attention *p = arguments;
  const i64 features = p->features, values = p->values;
  const i64 feature_row = p->heads * features, value_row = p->heads * values;
  f32 *weights = scratch + GEMM_SCRATCH, *grads = weights + QUERIES * SCORE_ROW;
  for (i64 item = begin; item < end; item++) {
    const Head h = head_of(p, item);
    f32 *key_grad = p->key_grad + place(p, &h, 0, p->keys, features);
    f32 *value_grad = p->value_grad + place(p, &h, 0, p->keys, values);
    for (i64 key = 0; key < p->keys; key++) {
      clear_floats(key_grad + key * feature_row, features);
      clear_floats(value_grad + key * value_row, values);
    }
    for (i64 query = 0; query < p->queries; query += QUERIES) {
      const i64 queries = min(QUERIES, p->queries - query);
      const i64 at = place(p, &h, query, p->queries, values);
      const Matrix gy = {p->gy + at, value_row, 1};
      const f32 *moments = p->moments + 2 * (item * p->queries + query), scale = p->scale;
      f32 *query_grad = p->query_grad + place(p, &h, query, p->queries, features), means[QUERIES];
      for (i64 r = 0; r < queries; r++) {
        const f32 *y = p->y + at + r * value_row, *g = gy.start + r * value_row;
        means[r] = SUM_OVER(i, left, values, load_some(y + i, left) * load_some(g + i, left));
      }
      for (i64 key = 0, last = keys_seen(p, query + queries); key < last; key += KEYS) {
        const Block b = {query, queries, key, min(KEYS, last - key)};
        const Matrix own_queries = corner(h.query, query, 0), own_keys = corner(h.key, key, 0);
        compare(p, b, own_queries, own_keys, features, weights, scratch);
        compare(p, b, gy, corner(h.value, key, 0), values, grads, scratch);
        for (i64 r = 0; r < queries; r++) {
          f32 *weight = weights + r * SCORE_ROW, *grad = grads + r * SCORE_ROW;
          const i64 length = mask_row(p, &h, b, r, weight, scratch);
          const f32 top = moments[2 * r], share = moments[2 * r + 1], mean = means[r];
          for (i64 i = 0; i < length; i += LANES) {
            const Vector w = vector_odds(load(weight + i) - top) * share;
            store(weight + i, w), store(grad + i, w * (load(grad + i) - mean) * scale);
          }
          clear_beyond(grad, length, b.keys);
        }
        mix(p, b, 1, weights, gy, values, value_grad + key * value_row, value_row, 0, scratch);
        mix(p, b, 1, grads, own_queries, features, key_grad + key * feature_row, feature_row, 0,
            scratch);
        mix(p, b, 0, grads, own_keys, features, query_grad, feature_row, !key, scratch);
      }
    }
  }
}

KERNEL(forward, Attention, forward_blocks, p->batch * p->heads * ceil_div(p->queries, QUERIES),
       (min(p->queries, QUERIES) + 8) * p->keys * (p->features + 32) / 8)
KERNEL(backward, Attention, backward_heads, p->batch * p->heads,
       (p->queries + 8) * p->keys * (p->features + 32) / 4)
