/* Reading and writing at given positions. `size` and `step` describe the indexed axis. */

#define LATTER(a, b) (b)
/* Combines a value, stored as X, into a place that is stored as Y. */
#define MERGE(place, value) place = WRITE(Y, COMBINE((T)READ(Y, place), (T)READ(X, value)))

/* Walks x (still on the indexed axis), the index and y. */
KERNEL gather(IN(X) x, IN(i64) index, OUT(X) y, i64 size, i64 step, WALK) {
  FOR_RUNS(w) {
    GLOBAL const X *from = x + w.at[0];
    GLOBAL X *to = y + w.at[2];
    if (STRIDE(1, 0) != 0) {
      for (i64 j = 0; j < w.run; j++)
        to[j] = from[j * STRIDE(0, 0) + clamped(index[w.at[1] + j * STRIDE(1, 0)], size) * step];
    } else { /* One position serves the whole run. */
      from += clamped(index[w.at[1]], size) * step;
      if (STRIDE(0, 0) == 1) FOR_RUN(j, w) to[j] = from[j];
      else for (i64 j = 0; j < w.run; j++) to[j] = from[j * STRIDE(0, 0)];
    }
  }
}

/* Each lane merges its `length` values in order, into a line of the target that is its own.
 * Walks the other axes of the target, the index and the values. */
KERNEL scatter_in_order(OUT(Y) target, IN(i64) index, IN(X) values, i64 size, i64 step,
                        i64 length, i64 index_step, i64 value_step, WALK) {
  FOR_RUNS(w) {
    for (i64 k = 0; k < length; k++) {
      GLOBAL const i64 *places = index + w.at[1] + k * index_step;
      GLOBAL const X *from = values + w.at[2] + k * value_step;
      GLOBAL Y *to = target + w.at[0];
      if (STRIDE(0, 0) == 1 && STRIDE(1, 0) == 0 && STRIDE(2, 0) == 1) {
        to += clamped(*places, size) * step;
        FOR_RUN(j, w) MERGE(to[j], from[j]);
      } else {
        for (i64 j = 0; j < w.run; j++) {
          const i64 place = j * STRIDE(0, 0) + clamped(places[j * STRIDE(1, 0)], size) * step;
          MERGE(to[place], from[j * STRIDE(2, 0)]);
        }
      }
    }
  }
}

/* `places` are the positions, sorted along the last axis, and `order` says where each came from.
 * The first of equal places takes them all. Walks the target and the values (both still on the
 * indexed axis), the places with their order, and the position on the indexed axis. */
KERNEL scatter_sorted(OUT(X) target, IN(X) values, IN(i64) places, IN(i64) order, i64 step,
                      i64 length, i64 value_step, WALK) {
  FOR_RUNS(w) for (i64 j = 0; j < w.run; j++) {
    const i64 first = w.at[2] + j * STRIDE(2, 0), k = w.at[3] + j * STRIDE(3, 0);
    const i64 place = places[first];
    if (k > 0 && places[first - 1] == place) continue;
    GLOBAL X *to = target + w.at[0] + j * STRIDE(0, 0) + place * step;
    GLOBAL const X *from = values + w.at[1] + j * STRIDE(1, 0);
#if SUMS
    T total = READ(X, *to), recent = 0; /* In two stages, so that a long sum does not saturate. */
    for (i64 i = 0; k + i < length && places[first + i] == place; i++) {
      recent += READ(X, from[order[first + i] * value_step]);
      if (i % 4096 == 4095) {
        total += recent;
        recent = 0;
      }
    }
    *to = WRITE(X, total + recent);
#else
    for (i64 i = 0; k + i < length && places[first + i] == place; i++)
      MERGE(*to, from[order[first + i] * value_step]);
#endif
  }
}

/* Keeps the elements, or else the positions, at which the mask is true. `ends` holds how many are
 * true up to the end of each part. */
KERNEL compact(IN(X) x, IN(bool_) mask, IN(i64) ends, OUT(X) y, i64 count, i64 part, i64 parts) {
  FOR_ITEMS(p, parts) {
    const i64 end = ends[p], last = LEAST(count, (p + 1) * part);
    /* Without a branch: what is not kept is overwritten by the next. */
    for (i64 i = p * part, kept = p ? ends[p - 1] : 0; kept < end && i < last; i++) {
      y[kept] = POSITIONS ? (X)i : x[i];
      kept += mask[i];
    }
  }
}
