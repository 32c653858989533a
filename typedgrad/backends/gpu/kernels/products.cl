/* y[batch, row, column] = bias + the sum over depth of a[batch, row, depth] b[batch, depth, column]
 *
 * The batch, the rows and the depth each span up to three strided axes, listed innermost first, so
 * a convolution is such a product on a view of its input's windows. The depth is cut into `parts`
 * of `part`, whose results lie `y_part` apart. A work-group makes one tile of one part.
 */

#define BATCH 0
#define ROW 3
#define DEPTH 6
#define COLUMN 9
#define EXTENT(kind) (sizes[kind] * sizes[kind + 1] * sizes[kind + 2])
#define OFFSET(position, kind, strides) offset_of(position, sizes + kind, strides + kind)

TG_INLINE i64 offset_of(i64 position, const i64 *sizes, const i64 *strides) {
  if (position < sizes[0]) return position * strides[0];
  const i64 rest = position / sizes[0], outer = rest / sizes[1];
  return (position - rest * sizes[0]) * strides[0] + (rest - outer * sizes[1]) * strides[1] +
         outer * strides[2];
}

/* Declares where this work-group's tile lies, and moves a, b and y to its batch and part. */
#define LOCATE_TILE(height, width)                                                            \
  const i64 across = (sizes[COLUMN] + (width) - 1) / (width);                                 \
  const i64 down = (EXTENT(ROW) + (height) - 1) / (height), layer = GROUP / (across * down);  \
  const i64 first_column = GROUP % across * (width), first_row = GROUP / across % down * (height); \
  const i64 batch = layer / parts, first_depth = layer % parts * part;                        \
  const i64 end_depth = LEAST(first_depth + part, EXTENT(DEPTH));                             \
  const int columns = LEAST(width, sizes[COLUMN] - first_column);                             \
  const int rows = LEAST(height, EXTENT(ROW) - first_row);                                    \
  const int biased = has_bias && first_depth == 0;                                            \
  a += OFFSET(batch, BATCH, a_strides);                                                       \
  b += OFFSET(batch, BATCH, b_strides) + first_column * b_strides[COLUMN];                    \
  y += OFFSET(batch, BATCH, y_strides) + first_column * y_strides[COLUMN] + layer % parts * y_part

#define BIAS(row, column)                                                       \
  READ(X, bias[batch * bias_strides[0] + (first_row + (row)) * bias_strides[1] + \
               (first_column + (column)) * bias_strides[2]])

#ifdef VECTOR
#define PANEL (VECTORS * VECTOR_SIZE)
#define OFFSETS(offsets, first, count, kind, strides) \
  list_offsets(offsets, first, count, sizes + kind, strides + kind)

TG_INLINE void list_offsets(i64 *offsets, i64 first, int count, const i64 *sizes,
                            const i64 *strides) {
  for (int done = 0; done < count;) {
    const i64 start = offset_of(first + done, sizes, strides);
    const int run = LEAST(count - done, sizes[0] - (first + done) % sizes[0]);
    for (int i = 0; i < run; i++) offsets[done + i] = start + i * strides[0];
    done += run;
  }
}
#endif

/* For CPUs. A slab of b is packed so that it stays in the first cache. Against it, STRIP rows of
 * a at a time are read in place, and their sums are kept in STRIP x VECTORS vector registers. */
KERNEL product_in_registers(IN(X) a, IN(X) b, IN(X) bias, OUT(Y) y, i64 sizes[10],
                            i64 a_strides[10], i64 b_strides[10], i64 y_strides[10], i64 has_bias,
                            i64 bias_strides[3], i64 part, i64 parts, i64 y_part, i64 height) {
  LOCATE_TILE(height, PANEL);
  VECTOR slab[SLAB * VECTORS], tile[MAX_HEIGHT * VECTORS];
  i64 row_at[MAX_HEIGHT + STRIP], a_at[SLAB], b_at[SLAB];
  OFFSETS(row_at, first_row, rows, ROW, a_strides);
  for (int r = 0; r < STRIP; r++) row_at[rows + r] = row_at[0]; /* A last, short strip. */
  if (columns < PANEL)
    for (i64 i = 0; i < LEAST(SLAB, part) * VECTORS; i++) slab[i] = 0;

  for (i64 start = first_depth; start < end_depth; start += SLAB) {
    const int depth = LEAST(SLAB, end_depth - start);
    OFFSETS(a_at, start, depth, DEPTH, a_strides);
    OFFSETS(b_at, start, depth, DEPTH, b_strides);
    T *packed = (T *)slab;
    if (b_strides[COLUMN] == 1 && columns == PANEL) {
      for (int k = 0; k < depth; k++)
        INDEPENDENT for (int c = 0; c < PANEL; c++) packed[k * PANEL + c] = READ(X, b[b_at[k] + c]);
    } else {
      for (int c = 0; c < columns; c++)
        for (int k = 0; k < depth; k++)
          packed[k * PANEL + c] = READ(X, b[b_at[k] + c * b_strides[COLUMN]]);
    }

    for (int row = 0; row < rows; row += STRIP) {
      VECTOR sums[STRIP * VECTORS];
      GLOBAL const X *lines[STRIP];
      UNROLLED for (int r = 0; r < STRIP; r++) {
        lines[r] = a + row_at[row + r];
        UNROLLED for (int v = 0; v < VECTORS; v++) sums[r * VECTORS + v] = 0;
      }
      ONE_BY_ONE for (i64 k = 0; k < depth; k++) {
        const i64 at = a_at[k];
        UNROLLED for (int r = 0; r < STRIP; r++) {
          const VECTOR factor = (T)READ(X, lines[r][at]);
          UNROLLED for (int v = 0; v < VECTORS; v++)
            sums[r * VECTORS + v] += factor * slab[k * VECTORS + v];
        }
      }
      VECTOR *kept = tile + row * VECTORS;
      if (start > first_depth)
        UNROLLED for (int i = 0; i < STRIP * VECTORS; i++) sums[i] += kept[i];
      UNROLLED for (int i = 0; i < STRIP * VECTORS; i++) kept[i] = sums[i];
    }
  }

  OFFSETS(row_at, first_row, rows, ROW, y_strides);
  for (int row = 0; row < rows; row++) {
    T *sums = (T *)(tile + row * VECTORS);
    GLOBAL Y *line = y + row_at[row];
    if (biased)
      for (i64 c = 0; c < columns; c++) sums[c] += BIAS(row, c);
    if (y_strides[COLUMN] == 1 && columns == PANEL)
      INDEPENDENT for (int c = 0; c < PANEL; c++) line[c] = WRITE(Y, sums[c]);
    else
      for (i64 c = 0; c < columns; c++) line[c * y_strides[COLUMN]] = WRITE(Y, sums[c]);
  }
}

/* For GPUs. SIDE x SIDE lanes each keep 4 x 4 sums of a square tile, and together copy slabs of a
 * and b into local memory, each along the axis on which its elements are neighbours. */
#define SIDE (LANES == 256 ? 16 : LANES == 64 ? 8 : 4)
#define TILE (4 * SIDE)
KERNEL product_in_local_memory(IN(X) a, IN(X) b, IN(X) bias, OUT(Y) y, i64 sizes[10],
                               i64 a_strides[10], i64 b_strides[10], i64 y_strides[10],
                               i64 has_bias, i64 bias_strides[3], i64 part, i64 parts, i64 y_part) {
  SHARED T a_slab[SIDE][TILE + 1], b_slab[SIDE][TILE + 1]; /* One more avoids bank conflicts. */
  SHARED i64 row_at[TILE], a_at[LANES], b_at[LANES];
  LOCATE_TILE(TILE, TILE);
  const int lane = LANE, down_lane = lane / SIDE, across_lane = lane % SIDE;
  const int a_by_depth = a_strides[DEPTH] == 1, b_by_depth = b_strides[DEPTH] == 1;
  T sums[4][4];
  UNROLLED for (int i = 0; i < 16; i++) sums[i / 4][i % 4] = 0;
  if (lane < rows) row_at[lane] = OFFSET(first_row + lane, ROW, a_strides);

  for (i64 start = first_depth; start < end_depth; start += SIDE) {
    const int listed = (start - first_depth) % LANES, depth = LEAST(SIDE, end_depth - start);
    if (listed == 0) {
      a_at[lane] = OFFSET(start + lane, DEPTH, a_strides);
      b_at[lane] = OFFSET(start + lane, DEPTH, b_strides);
    }
    BARRIER;
    UNROLLED for (int turn = 0; turn < 4; turn++) {
      const int i = lane + turn * LANES;
      int k = a_by_depth ? i % SIDE : i / TILE, line = a_by_depth ? i / SIDE : i % TILE;
      a_slab[k][line] = k < depth && line < rows ? READ(X, a[row_at[line] + a_at[listed + k]]) : 0;
      k = b_by_depth ? i % SIDE : i / TILE, line = b_by_depth ? i / SIDE : i % TILE;
      b_slab[k][line] =
          k < depth && line < columns ? READ(X, b[b_at[listed + k] + line * b_strides[COLUMN]]) : 0;
    }
    BARRIER;
    for (int k = 0; k < SIDE; k++)
      UNROLLED for (int r = 0; r < 4; r++)
        UNROLLED for (int c = 0; c < 4; c++)
          sums[r][c] += a_slab[k][down_lane + r * SIDE] * b_slab[k][across_lane + c * SIDE];
  }

  UNROLLED for (int r = 0; r < 4; r++) {
    const int row = down_lane + r * SIDE;
    const i64 line = OFFSET(first_row + row, ROW, y_strides);
    UNROLLED for (int c = 0; c < 4; c++) {
      const int column = across_lane + c * SIDE;
      if (row < rows && column < columns)
        y[line + column * y_strides[COLUMN]] =
            WRITE(Y, sums[r][c] + (biased ? BIAS(row, column) : 0));
    }
  }
}

/* For many products too narrow to fill a tile, as in a depthwise convolution. Walks y's axes, in
 * a, b, the bias and y. */
KERNEL product_by_element(IN(X) a, IN(X) b, IN(X) bias, OUT(Y) y, i64 has_bias, i64 depths[3],
                          i64 a_strides[3], i64 b_strides[3], WALK) {
  FOR_RUNS(w) {
    T sums[SPAN];
    for (i64 j = 0; j < w.run; j++)
      sums[j] = has_bias ? READ(X, bias[w.at[2] + j * STRIDE(2, 0)]) : 0;
    for (i64 p = 0; p < depths[2]; p++)
      for (i64 q = 0; q < depths[1]; q++)
        for (i64 r = 0; r < depths[0]; r++) {
          GLOBAL const X *u = a + w.at[0] + p * a_strides[2] + q * a_strides[1] + r * a_strides[0];
          GLOBAL const X *v = b + w.at[1] + p * b_strides[2] + q * b_strides[1] + r * b_strides[0];
          if (STRIDE(0, 0) == 1 && STRIDE(1, 0) == 1)
            FOR_RUN(j, w) sums[j] += READ(X, u[j]) * READ(X, v[j]);
          else
            for (i64 j = 0; j < w.run; j++)
              sums[j] += READ(X, u[j * STRIDE(0, 0)]) * READ(X, v[j * STRIDE(1, 0)]);
        }
    for (i64 j = 0; j < w.run; j++) y[w.at[3] + j * STRIDE(3, 0)] = WRITE(Y, sums[j]);
  }
}
