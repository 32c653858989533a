/* Attention, a block of scores at a time. Going backward, the scores are computed again. */
#include "thin.h"

#define QUERIES 96
#define KEYS 256
#define STRIP 24 /* Rows of a product that skip the same part of a causal block. */
#define SCORE_ROW (KEYS + 16)

typedef struct {
  i64 batch, head, row, column;
} Strides;

/* Results and gradients are plain (batch, length, heads, features), with the heads of the query. */
typedef struct {
  i64 batch, heads, queries, keys, features, values, causal;
  i64 key_group, value_group; /* So many heads of the query share one of the key, and the value. */
  /* Going backward, the heads are cut into parts. If they are few, each is cut into `pieces`, which
   * take its blocks of queries in turn, and each piece is a part. */
  i64 parts, pieces;
  f64 scale;
  Strides query_strides, key_strides, value_strides, mask_strides;
  const Item *query, *key, *value, *mask;
  Item *y;
  f32 *moments; /* For each query: its greatest score, and 1 / the sum of its odds. */
  const Item *gy;
  Item *query_grad, *key_grad, *value_grad;
  f32 *key_sums; /* For each part: the gradients of one head's keys, and then of its values. */
} Attention;

/* Scratch memory, for a block of queries. Their rows are `padded` to whole vectors. */
typedef struct {
  f32 *panel, *scores, *grads; /* `grads` are those of the scores. */
  f32 *queries, *gy;           /* Halves are widened to here. */
  f32 *sums;                   /* Of y, or of the queries' gradient. */
} Room;

INLINE i64 padded(i64 count) { return round_up(count, LANES); }

INLINE Room room_in(f32 *scratch, const Attention *p) {
  Room room = {scratch, scratch + KEYS * PANEL};
  room.grads = room.scores + QUERIES * SCORE_ROW;
  room.queries = room.grads + QUERIES * SCORE_ROW;
  room.gy = room.queries + QUERIES * padded(p->features);
  room.sums = room.gy + QUERIES * padded(p->values);
  return room;
}

typedef struct {
  i64 image, head;
  Stored query, key, value, mask;
} Head;

INLINE Stored matrix_of(const Item *array, Strides s, i64 image, i64 head) {
  return (Stored){array ? array + image * s.batch + head * s.head : NULL, s.row, s.column};
}

static Head head_of(const Attention *p, i64 flat) {
  const i64 image = flat / p->heads, head = flat % p->heads;
  return (Head){image, head, matrix_of(p->query, p->query_strides, image, head),
                matrix_of(p->key, p->key_strides, image, head / p->key_group),
                matrix_of(p->value, p->value_strides, image, head / p->value_group),
                matrix_of(p->mask, p->mask_strides, image, head)};
}

INLINE i64 place(const Attention *p, const Head *h, i64 row, i64 length, i64 features) {
  return ((h->image * length + row) * p->heads + h->head) * features;
}

INLINE i64 keys_seen(const Attention *p, i64 queries) {
  return p->causal ? min(p->keys, queries) : p->keys;
}

/* Up to the last key that one of some queries sees, and 1 at least. The mask may hide many more, as
 * it does the empty slots of a cache. */
static i64 keys_needed(const Attention *p, const Head *h, i64 query, i64 queries) {
  const i64 most = keys_seen(p, query + queries);
  if (!h->mask.start || h->mask.column != 1) return most;
  i64 needed = 1;
  for (i64 row = query + queries - 1; row >= query; row--) {
    const Item *mask = corner(h->mask, row, 0).start;
    i64 last = most;
    while (last - LANES >= needed && !lanes_set(load(mask + last - LANES) != -INFINITY))
      last -= LANES;
    while (last > needed && get(mask + last - 1) == -INFINITY) last--;
    needed = last;
  }
  return needed;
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

/* The rows of a block of queries, or of gy: as they are stored, and in f32. */
typedef struct {
  Stored stored;
  Matrix floats;
} Rows;

INLINE Rows rows_of(Stored m, i64 rows, i64 columns, f32 *room) {
  return (Rows){m, as_floats(room, padded(columns), m, rows, columns)};
}

/* scores = left * transposed(right), where they are seen. */
static void compare(const Attention *p, Block b, Rows left, Stored right, i64 depth, f32 *scores,
                    f32 *panel) {
  const Stored across = transposed(right);
  const Target all = {scores, SCORE_ROW};
  const int along_depth = left.stored.column == 1 && across.row == 1;
  /* As in decoding: packing the keys would take longer than using them. */
  if (b.queries <= FEW_ROWS && (along_depth || across.column == 1)) {
    for (i64 row = 0; row < b.queries; row++) {
      store(scores + row * SCORE_ROW + padded(b.keys) - LANES, splat(0));
      if (!along_depth)
        weigh_rows(corner(left.floats, row, 0), across, depth, b.keys, moved(all, row, 0));
    }
    if (along_depth)
      dot_products(&(StoredProduct){b.queries, b.keys, depth, left.stored, across, all});
    return;
  }
  for (i64 column = 0; column < b.keys; column += PANEL) {
    const i64 columns = min(PANEL, b.keys - column), row = first_to_see(p, b, column);
    for (i64 k = 0; k < depth; k += KEYS) {
      const Matrix packed = pack(panel, corner(across, k, column), min(KEYS, depth - k), columns);
      tg_panel(&(Product){b.queries - row, padded(columns), min(KEYS, depth - k),
                          corner(left.floats, row, k), packed,
                          for_slice(moved(all, row, column), !k, 0)});
    }
  }
}

/* sums += weights * x, with a row for each query, or `for_keys` the same with transposed weights. */
static void mix(const Attention *p, Block b, int for_keys, const f32 *weights, Stored x,
                i64 columns, f32 *sums, int is_first, f32 *panel) {
  const i64 rows = for_keys ? b.keys : b.queries, depth = for_keys ? b.queries : b.keys;
  const i64 strip = seen_by(p, b, 0) < b.keys ? STRIP : rows;
  const Matrix a = {weights, for_keys ? 1 : SCORE_ROW, for_keys ? SCORE_ROW : 1};
  const Target c = for_slice((Target){sums, padded(columns)}, is_first, 0);
  if (rows <= FEW_ROWS && !for_keys && x.column == 1) {
    for (i64 row = 0; row < rows; row++)
      weigh_rows(corner(a, row, 0), x, depth, columns, moved(c, row, 0));
    return;
  }
  for (i64 column = 0; column < columns; column += PANEL) {
    const i64 some = min(PANEL, columns - column);
    const Matrix packed = pack(panel, corner(x, 0, column), depth, some);
    for (i64 row = 0; row < rows; row += strip) {
      const i64 count = min(strip, rows - row), from = for_keys ? first_to_see(p, b, row) : 0;
      const i64 to = for_keys ? depth : seen_by(p, b, row + count - 1);
      if (from < to)
        tg_panel(&(Product){count, padded(some), to - from, corner(a, row, from),
                            corner(packed, from, 0), moved(c, row, column)});
    }
  }
}

/* A head's rows lie far apart in a result, so each is fetched some time before it is written. */
INLINE void fetch_row(const Attention *p, const Item *first, i64 row, i64 columns) {
  for (i64 i = 0; i < columns; i += LINE_BYTES / ITEM_BYTES)
    __builtin_prefetch(first + row * p->heads * columns + i, 1, 2);
}

/* Writes sums as the rows of one head in a result. */
INLINE void write_rows(const Attention *p, Item *to, const f32 *sums, i64 rows, i64 columns) {
  for (i64 r = 0; r < rows; r++)
    copy_floats(to + r * p->heads * columns, sums + r * padded(columns), columns);
}

/* Zeros after the scores that a query sees, as far as `mix` reads. */
INLINE void clear_beyond(f32 *row, i64 length, i64 keys) {
  for (i64 i = length; i < min(keys, length + STRIP); i += LANES) store(row + i, splat(0));
}

/* The keys of a block that a query sees, and its mask for them, which may be absent. */
typedef struct {
  i64 seen;
  f32 scale;
  const f32 *mask;
} Sight;

INLINE Sight sight_of(const Attention *p, const Head *h, Block b, i64 row, f32 *spare) {
  const i64 seen = seen_by(p, b, row);
  if (!h->mask.start) return (Sight){seen, p->scale};
  const Stored own = corner(h->mask, b.query + row, b.key);
  const Matrix mask = own.column == 1 ? as_floats(spare, 0, own, 1, seen) : pack(spare, own, 1, seen);
  return (Sight){seen, p->scale, mask.start};
}

/* Runs `body` on each vector of a row's scores, scaled and masked, and padded with minus infinity. */
#define EACH_SCORE(i, score, products, sight, body)                                  \
  {                                                                                  \
    i64 i = 0;                                                                       \
    for (; i + LANES <= sight.seen; i += LANES) {                                    \
      const Vector score = masked(products, sight, i, LANES);                        \
      body;                                                                          \
    }                                                                                \
    if (i < sight.seen) {                                                            \
      const Vector some = masked(products, sight, i, sight.seen - i);                \
      const Vector score = pick(first_lanes(sight.seen - i), some, splat(-INFINITY)); \
      body;                                                                          \
    }                                                                                \
  }

INLINE Vector masked(const f32 *products, Sight sight, i64 i, i64 count) {
  return load(products + i) * sight.scale + load_or(sight.mask, i, count, 0);
}

/* The two arrays may differ in type. */
#define scale_floats(to, from, scale, count) \
  EACH_VECTOR(i, left, count) store_some((to) + i, load((from) + i) * (scale), left)

TASK(forward_blocks) {
  const Attention *p = arguments;
  const i64 blocks = ceil_div(p->queries, QUERIES), values = p->values, sum_row = padded(values);
  const Room room = room_in(scratch, p);
  f32 *scores = room.scores;
  for (i64 item = begin; item < end; item++) {
    const Head h = head_of(p, item / blocks);
    const i64 query = item % blocks * QUERIES, queries = min(QUERIES, p->queries - query);
    const Rows own_queries = rows_of(corner(h.query, query, 0), queries, p->features, room.queries);
    Item *y = p->y + place(p, &h, query, p->queries, values);
    f32 *moments = p->moments + 2 * (item / blocks * p->queries + query);
    f32 tops[QUERIES], sums[QUERIES];
    i64 lengths[QUERIES];
    /* Finite, so that a query that sees no key gets odds of 0. */
    for (i64 r = 0; r < queries; r++) tops[r] = -__FLT_MAX__, sums[r] = 0;
    for (i64 key = 0, last = keys_needed(p, &h, query, queries); key < last; key += KEYS) {
      const Block b = {query, queries, key, min(KEYS, last - key)};
      compare(p, b, own_queries, corner(h.key, key, 0), p->features, scores, room.panel);
      for (i64 r = 0; r < queries; r++) {
        const Sight sight = sight_of(p, &h, b, r, room.panel);
        f32 *row = scores + r * SCORE_ROW;
        Vector best = splat(-INFINITY); /* It skips NaN, which shows again in the odds. */
        EACH_SCORE(i, score, row, sight, (store(row + i, score), best = greater(score, best)))
        clear_beyond(row, lengths[r] = padded(sight.seen), b.keys);
        const f32 top = max_lanes(best);
        if (key && top > tops[r]) {
          const f32 fade = vector_odds(splat(tops[r] - top))[0];
          sums[r] *= fade;
          scale_floats(room.sums + r * sum_row, room.sums + r * sum_row, fade, values);
        }
        tops[r] = top > tops[r] ? top : tops[r];
      }
      for (i64 r = 0; r < queries; r++) {
        Vector sum = {0};
        if (!key) fetch_row(p, y, r, values);
        for (f32 *at = scores + r * SCORE_ROW, *stop = at + lengths[r]; at < stop; at += LANES) {
          const Vector odds = vector_odds(load(at) - tops[r]);
          store(at, odds), sum += odds;
        }
        sums[r] += sum_lanes(sum);
      }
      mix(p, b, 0, scores, corner(h.value, key, 0), values, room.sums, !key, room.panel);
    }
    for (i64 r = 0; r < queries; r++) {
      const f32 share = sums[r] == 0 ? 0 : 1 / sums[r];
      moments[2 * r] = tops[r], moments[2 * r + 1] = share;
      scale_floats(y + r * p->heads * values, room.sums + r * sum_row, share, values);
    }
  }
}

static void write_key_grads(const Attention *p, i64 head, const f32 *sums) {
  const Head h = head_of(p, head);
  write_rows(p, p->key_grad + place(p, &h, 0, p->keys, p->features), sums, p->keys, p->features);
  sums += p->keys * padded(p->features);
  write_rows(p, p->value_grad + place(p, &h, 0, p->keys, p->values), sums, p->keys, p->values);
}

INLINE i64 sums_of_a_part(const Attention *p) {
  return p->keys * (padded(p->features) + padded(p->values));
}

static void backward_head(const Attention *p, i64 head, i64 piece, f32 *key_sums, Room room) {
  const i64 features = p->features, values = p->values, value_row = p->heads * values;
  const Head h = head_of(p, head);
  f32 *weights = room.scores, *grads = room.grads;
  f32 *value_sums = key_sums + p->keys * padded(features);
  Item *query_grad = p->query_grad + place(p, &h, 0, p->queries, features);
  Item *key_grad = p->key_grad + place(p, &h, 0, p->keys, features);
  Item *value_grad = p->value_grad + place(p, &h, 0, p->keys, values);
  clear_floats(key_sums, sums_of_a_part(p));
  for (i64 query = piece * QUERIES; query < p->queries; query += p->pieces * QUERIES) {
    const i64 queries = min(QUERIES, p->queries - query);
    const i64 at = place(p, &h, query, p->queries, values);
    const Rows own_queries = rows_of(corner(h.query, query, 0), queries, features, room.queries);
    const Rows gy = rows_of((Stored){p->gy + at, value_row, 1}, queries, values, room.gy);
    const f32 *moments = p->moments + 2 * (head * p->queries + query), scale = p->scale;
    f32 means[QUERIES];
    for (i64 r = 0; r < queries; r++) {
      const Item *y = p->y + at + r * value_row, *g = p->gy + at + r * value_row;
      means[r] = SUM_OVER(i, left, values, load_some(y + i, left) * load_some(g + i, left));
    }
    for (i64 key = 0, last = keys_needed(p, &h, query, queries); key < last; key += KEYS) {
      const Block b = {query, queries, key, min(KEYS, last - key)};
      const Stored own_keys = corner(h.key, key, 0);
      compare(p, b, own_queries, own_keys, features, weights, room.panel);
      compare(p, b, gy, corner(h.value, key, 0), values, grads, room.panel);
      for (i64 r = 0; r < queries; r++) {
        f32 *weight = weights + r * SCORE_ROW, *grad = grads + r * SCORE_ROW;
        const Sight sight = sight_of(p, &h, b, r, room.panel);
        const f32 top = moments[2 * r], share = moments[2 * r + 1], mean = means[r];
        if (!key) {
          fetch_row(p, query_grad, query + r, features);
          fetch_row(p, key_grad, query + r, features), fetch_row(p, value_grad, query + r, values);
        }
        EACH_SCORE(i, score, weight, sight, ({
          const Vector w = vector_odds(score - top) * share;
          store(weight + i, w), store(grad + i, w * (load(grad + i) - mean) * scale);
        }))
        clear_beyond(weight, padded(sight.seen), b.keys);
        clear_beyond(grad, padded(sight.seen), b.keys);
      }
      mix(p, b, 1, weights, gy.stored, values, value_sums + key * padded(values), 0, room.panel);
      mix(p, b, 1, grads, own_queries.stored, features, key_sums + key * padded(features), 0,
          room.panel);
      mix(p, b, 0, grads, own_keys, features, room.sums, !key, room.panel);
    }
    write_rows(p, query_grad + query * p->heads * features, room.sums, queries, features);
  }
}

TASK(backward_parts) {
  const Attention *p = arguments;
  const i64 heads = p->batch * p->heads;
  f32 *sums = p->key_sums + begin * sums_of_a_part(p);
  for (i64 head = share(heads, begin, p->parts); head < share(heads, end, p->parts); head++)
    backward_head(p, head, 0, sums, room_in(scratch, p)), write_key_grads(p, head, sums);
}

TASK(backward_pieces) {
  const Attention *p = arguments;
  for (i64 part = begin; part < end; part++)
    backward_head(p, part / p->pieces, part % p->pieces, p->key_sums + part * sums_of_a_part(p),
                  room_in(scratch, p));
}

TASK(add_pieces) {
  const Attention *p = arguments;
  for (i64 head = begin, size = sums_of_a_part(p); head < end; head++) {
    f32 *sums = p->key_sums + head * p->pieces * size;
    for (i64 piece = 1; piece < p->pieces; piece++) add_floats(sums, sums + piece * size, size);
    write_key_grads(p, head, sums);
  }
}

KERNEL(forward, Attention, forward_blocks, p->batch * p->heads * ceil_div(p->queries, QUERIES),
       (min(p->queries, QUERIES) + 8) * p->keys * (p->features + 32) / 8)

EXPORT void backward(const Attention *p) {
  const i64 heads = p->batch * p->heads;
  const i64 cost = heads * (p->queries + 8) * p->keys * (p->features + 32) / 4 / p->parts;
  tg_parallel(p->pieces > 1 ? backward_pieces : backward_parts, p, p->parts, cost);
  if (p->pieces > 1) tg_parallel(add_pieces, p, heads, p->pieces * sums_of_a_part(p));
}
