/* Softmax, cross-entropy and normalisation of a contiguous (rows, length). The kernels that take
 * a row at a time leave two numbers for each in `statistics`, for their gradients. */

#define AT(array) READ(X, array[row * length + j])
#define FOR_ROW(j) INDEPENDENT FOR_LANES(j, length)

/* A gradient of 0 stays 0, also in a row that is NaN, since the loss does not depend on that. */
#define TIMES(gradient, factor) ((gradient) == 0 ? (T)0 : (gradient) * (factor))

/* Declares the row's maximum, and the sum of the exponentials of what lies below it. */
#define SOFTMAX_TERMS                                       \
  T top, total;                                             \
  FOLD(top, MATH(maximum), -TG_INFINITY, j, length, AT(x))  \
  FOLD(total, PLUS, 0, j, length, MATH(exp)(AT(x) - top))

KERNEL softmax(IN(X) x, OUT(X) y, i64 logarithm, i64 rows, i64 length, i64 row_lanes) {
  FOLD_SPACE;
  FOR_ROWS(row, rows) {
    SOFTMAX_TERMS
    if (logarithm) {
      const T log_total = MATH(log)(total);
      FOR_ROW(j) y[row * length + j] = WRITE(X, AT(x) - top - log_total);
    } else {
      FOR_ROW(j) y[row * length + j] = WRITE(X, MATH(exp)(AT(x) - top) / total);
    }
  }
}

KERNEL softmax_gradient(IN(X) gy, IN(X) y, OUT(X) gx, i64 logarithm, i64 rows, i64 length,
                        i64 row_lanes) {
  FOLD_SPACE;
  FOR_ROWS(row, rows) {
    T total;
    FOLD(total, PLUS, 0, j, length, logarithm ? AT(gy) : TIMES(AT(gy), AT(y)))
    if (logarithm && total == 0) FOR_ROW(j) gx[row * length + j] = gy[row * length + j];
    else if (logarithm)
      FOR_ROW(j) gx[row * length + j] = WRITE(X, AT(gy) - MATH(exp)(AT(y)) * total);
    else FOR_ROW(j) gx[row * length + j] = WRITE(X, TIMES(AT(gy) - total, AT(y)));
  }
}

KERNEL cross_entropy(IN(X) x, IN(i64) labels, OUT(T) losses, OUT(T) statistics, i64 ignored,
                     i64 rows, i64 length, i64 row_lanes) {
  FOLD_SPACE;
  FOR_ROWS(row, rows) {
    SOFTMAX_TERMS
    if (LEADS_ROW) {
      const i64 j = clamped(labels[row], length);
      losses[row] = labels[row] == ignored ? 0 : MATH(log)(total) - (AT(x) - top);
      statistics[2 * row] = top;
      statistics[2 * row + 1] = 1 / total;
    }
  }
}

KERNEL cross_entropy_gradient(IN(T) gy, IN(X) x, IN(i64) labels, IN(T) statistics, OUT(X) gx,
                              i64 gy_step, i64 ignored, i64 rows, i64 length, i64 row_lanes) {
  FOR_ROWS(row, rows) {
    const i64 label = clamped(labels[row], length), counts = labels[row] != ignored;
    const T top = statistics[2 * row], scale = statistics[2 * row + 1];
    const T weight = gy[row * gy_step];
    FOR_ROW(j) {
      const T excess = MATH(exp)(AT(x) - top) * scale - (j == label ? 1 : 0);
      gx[row * length + j] = WRITE(X, counts ? TIMES(weight, excess) : 0);
    }
  }
}

#define NORMALISED ((AT(x) - mean) * scale)
#define WEIGHT (has_weight ? READ(X, weight[j]) : 1)

KERNEL layer_norm(IN(X) x, IN(X) weight, IN(X) bias, OUT(X) y, OUT(T) statistics, SCALAR(T) eps,
                  i64 has_weight, i64 has_bias, i64 rows, i64 length, i64 row_lanes) {
  FOLD_SPACE;
  FOR_ROWS(row, rows) {
    T total, squares;
    FOLD(total, PLUS, 0, j, length, AT(x))
    const T mean = total / length;
    FOLD(squares, PLUS, 0, j, length, (AT(x) - mean) * (AT(x) - mean))
    const T scale = 1 / MATH(sqrt)(squares / length + eps);
    FOR_ROW(j)
      y[row * length + j] = WRITE(X, NORMALISED * WEIGHT + (has_bias ? READ(X, bias[j]) : 0));
    if (LEADS_ROW) {
      statistics[2 * row] = mean;
      statistics[2 * row + 1] = scale;
    }
  }
}

/* The column sums of `products` are the weight's gradient. */
KERNEL layer_norm_gradient(IN(X) gy, IN(X) x, IN(X) weight, IN(T) statistics, OUT(X) gx,
                           OUT(T) products, i64 has_weight, i64 rows, i64 length, i64 row_lanes) {
  FOLD_SPACE;
  FOR_ROWS(row, rows) {
    const T mean = statistics[2 * row], scale = statistics[2 * row + 1];
    T total, aligned;
    FOLD(total, PLUS, 0, j, length, AT(gy) * WEIGHT)
    FOLD(aligned, PLUS, 0, j, length, TIMES(AT(gy) * WEIGHT, NORMALISED))
    total /= length;
    aligned /= length;
    FOR_ROW(j) {
      const T centred = AT(gy) * WEIGHT - total - TIMES(aligned, NORMALISED);
      gx[row * length + j] = WRITE(X, TIMES(centred, scale));
      if (has_weight) products[row * length + j] = TIMES(AT(gy), NORMALISED);
    }
  }
}

/* For batch normalisation: over each part of the rows, the column sums of d and of d (x - mean),
 * side by side. d is x - mean for the variance, and else gy. Walks (columns, parts) in x and y. */
KERNEL column_moments(IN(X) gy, IN(X) x, IN(T) mean, OUT(T) y, i64 of_gradient, i64 rows,
                      i64 part, WALK) {
  FOR_RUNS(w) {
    T sums[SPAN], products[SPAN];
    FOR_RUN(j, w) sums[j] = products[j] = 0;
    i64 at = w.at[0];
    for (i64 k = LEAST(part, rows - w.index[1] * part); k > 0; k--, at += sizes[0])
      FOR_RUN(j, w) {
        const T centre = mean[w.index[0] + j];
        const T d = READ(X, gy[at + j]) - (of_gradient ? 0 : centre);
        sums[j] += d;
        products[j] += d * (READ(X, x[at + j]) - centre);
      }
    FOR_RUN(j, w) {
      y[w.at[1] + j] = sums[j];
      y[w.at[1] + sizes[0] + j] = products[j];
    }
  }
}
