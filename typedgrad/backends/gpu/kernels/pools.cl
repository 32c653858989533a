/* Pools of contiguous (N, H, W, C) images. Each kernel walks its result as (C, W, H, N), and
 * `other` is the height and width of the images that it reads. MAXIMUM chooses the kind of pool;
 * only that kind uses `sources`, the pixel from which each maximum came. */

/* Where this run's channels start in the pixel at `row` and `column` of the other images. */
#define OTHER(row, column) \
  (((w.index[3] * other[0] + (row)) * other[1] + (column)) * sizes[0] + w.index[0])

KERNEL pool(IN(X) x, OUT(X) y, OUT(i32) sources, i64 other[2], i64 taps[2], i64 stride[2],
            i64 padding[2], i64 dilation[2], WALK) {
  FOR_RUNS(w) {
    T results[SPAN];
    i32 found[SPAN];
    FOR_RUN(j, w) {
      results[j] = MAXIMUM ? -TG_INFINITY : 0;
      found[j] = -1;
    }
    for (i64 down = 0; down < taps[0]; down++)
      for (i64 across = 0; across < taps[1]; across++) {
        const i64 row = w.index[2] * stride[0] - padding[0] + down * dilation[0];
        const i64 column = w.index[1] * stride[1] - padding[1] + across * dilation[1];
        if (row < 0 || row >= other[0] || column < 0 || column >= other[1]) continue;
        GLOBAL const X *pixel = x + OTHER(row, column);
        const i32 source = row * other[1] + column;
        FOR_RUN(j, w) {
          const T next = READ(X, pixel[j]), kept = results[j];
          const int better = (next > kept) | (next != next) | (found[j] < 0);
          results[j] = !MAXIMUM ? kept + next : better ? next : kept;
          found[j] = better ? source : found[j];
        }
      }
    FOR_RUN(j, w) {
      y[w.at[0] + j] = WRITE(X, MAXIMUM ? results[j] : results[j] / (taps[0] * taps[1]));
      if (MAXIMUM) sources[w.at[0] + j] = found[j];
    }
  }
}

/* Each pixel collects from the windows that reach it, so no two lanes write one place. */
KERNEL pool_gradient(IN(X) gy, OUT(X) gx, IN(i32) sources, i64 other[2], i64 taps[2],
                     i64 stride[2], i64 padding[2], i64 dilation[2], WALK) {
  FOR_RUNS(w) {
    T sums[SPAN];
    FOR_RUN(j, w) sums[j] = 0;
    const i32 source = w.index[2] * sizes[1] + w.index[1];
    const i64 top = w.index[2] + padding[0], left = w.index[1] + padding[1];
    const i64 last_row = LEAST(top / stride[0], other[0] - 1);
    const i64 last_column = LEAST(left / stride[1], other[1] - 1);
    const i64 high = (taps[0] - 1) * dilation[0], wide = (taps[1] - 1) * dilation[1];
    for (i64 row = last_row; row >= 0 && top - row * stride[0] <= high; row--)
      for (i64 column = last_column; column >= 0 && left - column * stride[1] <= wide; column--) {
        const i64 at = OTHER(row, column);
        FOR_RUN(j, w) {
          const T share = READ(X, gy[at + j]);
          sums[j] += !MAXIMUM || sources[at + j] == source ? share : 0;
        }
      }
    FOR_RUN(j, w) gx[w.at[0] + j] = WRITE(X, MAXIMUM ? sums[j] : sums[j] / (taps[0] * taps[1]));
  }
}
