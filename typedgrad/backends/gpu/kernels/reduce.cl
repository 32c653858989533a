/* Reductions and running sums along the middle axis of a contiguous (outer, length, inner).
 *
 * The axis is cut into parts of `part` elements, and each part gives one result. reductions.py
 * repeats that until one is left, which also keeps long float sums accurate. The kernels that walk
 * go over (inner, parts, outer), in x and in the parts' results.
 */

#define PART_LENGTH(number) LEAST(part, length - (number) * part)

/* Where inner is 1, each part is a row. */
KERNEL reduce_rows(IN(X) x, OUT(Y) y, i64 length, i64 part, i64 parts, i64 count, i64 row_lanes) {
  FOLD_SPACE;
  FOR_ROWS(item, count) {
    const i64 number = item % parts, taken = PART_LENGTH(number);
    GLOBAL const X *row = x + item / parts * length + number * part;
    T result;
    FOLD(result, COMBINE, START(READ(X, row[0])), j, taken, READ(X, row[j]))
    if (LEADS_ROW) y[item] = WRITE(Y, result);
  }
}

KERNEL reduce_columns(IN(X) x, OUT(Y) y, i64 length, i64 part, WALK) {
  FOR_RUNS(w) {
    T results[SPAN];
    GLOBAL const X *row = x + w.at[0];
    FOR_RUN(j, w) results[j] = READ(X, row[j]);
    for (i64 k = PART_LENGTH(w.index[1]); k > 1; k--) {
      row += sizes[0];
      FOR_RUN(j, w) results[j] = COMBINE(results[j], (T)READ(X, row[j]));
    }
    FOR_RUN(j, w) y[w.at[1] + j] = WRITE(Y, results[j]);
  }
}

/* The first extreme of each part, and its position. After the first round, `known` holds the
 * positions from which the elements of x came. */
KERNEL find_extremes(IN(X) x, IN(i64) known, OUT(X) extremes, OUT(i64) positions, i64 largest,
                     i64 first_round, i64 length, i64 part, WALK) {
  FOR_RUNS(w) for (i64 j = 0; j < w.run; j++) {
    const i64 start = w.at[0] + j, taken = PART_LENGTH(w.index[1]);
    i64 found = 0;
    T best = READ(X, x[start]);
    for (i64 k = 1; k < taken && best == best; k++) {
      const T next = READ(X, x[start + k * sizes[0]]);
      if (largest ? !(next <= best) : !(next >= best)) {
        best = next;
        found = k;
      }
    }
    extremes[w.at[1] + j] = WRITE(X, best);
    positions[w.at[1] + j] =
        first_round ? w.index[1] * part + found : known[start + found * sizes[0]];
  }
}

/* `totals` holds the running sum at the end of each part. The first part does not read it. */
KERNEL scan_parts(IN(X) x, IN(T) totals, OUT(X) y, i64 length, i64 part, WALK) {
  FOR_RUNS(w) for (i64 j = 0; j < w.run; j++) {
    const T before = w.index[1] ? totals[w.at[1] + j - sizes[0]] : 0;
    T sum = 0;
    for (i64 k = PART_LENGTH(w.index[1]), i = w.at[0] + j; k > 0; k--, i += sizes[0]) {
      sum += READ(X, x[i]);
      y[i] = WRITE(X, before + sum);
    }
  }
}
