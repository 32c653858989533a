/* Attention, a block of scores at a time. Going backward, the scores are computed again. */
#include "gemm.h"

#define QUERIES 96
#define KEYS 256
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

/* Scaled and masked scores, padded to whole vectors with minus infinity. */
static void score(const Attention *p, const Head *h, i64 query, i64 queries, i64 key, i64 keys,
                  f32 *scores, f32 *scratch) {
  tg_gemm(&(Product){queries, keys, p->features, corner(h->query, query, 0),
                     transposed(corner(h->key, key, 0)), scores, SCORE_ROW},
          scratch);
  const f32 scale = p->scale;
  for (i64 r = 0; r < queries; r++, scores += SCORE_ROW) {
    const i64 seen = min(keys, keys_seen(p, query + r + 1) - key);
    const f32 *mask = h->mask.start ? corner(h->mask, query + r, key).start : NULL;
    if (mask && h->mask.column != 1) {
      tg_pack(scratch, (Matrix){mask, 0, h->mask.column}, 1, keys);
      mask = scratch;
    }
    EACH_VECTOR(i, left, keys) {
      const Vector masked = load_some(scores + i, left) * scale + load_or(mask, i, left, 0);
      store(scores + i, pick(first_lanes(seen - i), masked, splat(-INFINITY)));
    }
  }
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
    /* Finite, so that a query that sees no key gets odds of 0. */
    for (i64 r = 0; r < queries; r++) tops[r] = -__FLT_MAX__, sums[r] = 0;
    for (i64 key = 0, last = keys_seen(p, query + queries); key < last; key += KEYS) {
      const i64 keys = min(KEYS, last - key), padded = round_up(keys, LANES);
      score(p, &h, query, queries, key, keys, scores, scratch);
      for (i64 r = 0; r < queries; r++) {
        const f32 top = max_floats(scores + r * SCORE_ROW, padded);
        if (!(top > tops[r])) continue;
        if (key) {
          const f32 fade = vector_odds(splat(tops[r] - top))[0];
          sums[r] *= fade;
          scale_floats(y + r * y_row, fade, p->values);
        }
        tops[r] = top;
      }
      for (i64 r = 0; r < queries; r++) {
        Vector sum = {0};
        for (f32 *at = scores + r * SCORE_ROW, *stop = at + padded; at < stop; at += LANES) {
          const Vector odds = vector_odds(load(at) - tops[r]);
          store(at, odds), sum += odds;
        }
        sums[r] += sum_lanes(sum);
      }
      tg_gemm(&(Product){queries, p->values, keys, {scores, SCORE_ROW, 1}, corner(h.value, key, 0),
                         y, y_row, key ? y : NULL, y_row},
              scratch);
    }
    for (i64 r = 0; r < queries; r++) {
      moments[2 * r] = tops[r], moments[2 * r + 1] = sums[r] == 0 ? 0 : 1 / sums[r];
      scale_floats(y + r * y_row, moments[2 * r + 1], p->values);
    }
  }
}

INLINE void accumulate(f32 *c, i64 c_row, i64 rows, i64 columns, i64 depth, Matrix a, Matrix b,
                       f32 *scratch) {
  tg_gemm(&(Product){rows, columns, depth, a, b, c, c_row, c, c_row}, scratch);
}

TASK(backward_heads) {
  const Attention *p = arguments;
  const i64 features = p->features, values = p->values;
  const i64 feature_row = p->heads * features, value_row = p->heads * values;
  f32 *weights = scratch + GEMM_SCRATCH, *grads = weights + QUERIES * SCORE_ROW;
  const Matrix weight_rows = {weights, SCORE_ROW, 1}, grad_rows = {grads, SCORE_ROW, 1};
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
        clear_floats(query_grad + r * feature_row, features);
      }
      for (i64 key = 0, last = keys_seen(p, query + queries); key < last; key += KEYS) {
        const i64 keys = min(KEYS, last - key);
        score(p, &h, query, queries, key, keys, weights, scratch);
        tg_gemm(&(Product){queries, keys, values, gy, transposed(corner(h.value, key, 0)), grads,
                           SCORE_ROW},
                scratch);
        for (i64 r = 0; r < queries; r++)
          EACH_VECTOR(i, left, keys) {
            f32 *weight = weights + r * SCORE_ROW + i, *grad = grads + r * SCORE_ROW + i;
            const Vector w = vector_odds(load(weight) - moments[2 * r]) * moments[2 * r + 1];
            store(weight, w), store(grad, w * (load_some(grad, left) - means[r]) * scale);
          }
        accumulate(value_grad + key * value_row, value_row, keys, values, queries,
                   transposed(weight_rows), gy, scratch);
        accumulate(key_grad + key * feature_row, feature_row, keys, features, queries,
                   transposed(grad_rows), corner(h.query, query, 0), scratch);
        accumulate(query_grad, feature_row, queries, features, keys, grad_rows,
                   corner(h.key, key, 0), scratch);
      }
    }
  }
}

KERNEL(forward, Attention, forward_blocks, p->batch * p->heads * ceil_div(p->queries, QUERIES),
       (min(p->queries, QUERIES) + 8) * p->keys * (p->features + 32) / 8)
KERNEL(backward, Attention, backward_heads, p->batch * p->heads,
       (p->queries + 8) * p->keys * (p->features + 32) / 4)
