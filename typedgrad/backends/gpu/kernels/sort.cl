/* A stable merge sort of contiguous rows, on i64 keys that carry their positions along.
 * Each lane takes one of the `parts` parts of a row. */

#ifdef X
/* Keys have the order of their values, with both zeros equal and NaN last. */
TG_INLINE i64 key_of(T value) {
#if X_IS_FLOAT
#if X_BYTES == 8
  union { f64 value; i64 bits; } number;
#else
  union { f32 value; i32 bits; } number;
#endif
  number.value = MATH(abs)(value);
  if (value != value) return (i64)(~(u64)0 >> 1);
  return value < 0 ? -(i64)number.bits : number.bits;
#else
  return value;
#endif
}
#endif

/* Makes the keys, and sorts each part by insertion. */
KERNEL sort_parts(IN(X) x, OUT(i64) keys, OUT(i64) positions, i64 descending, i64 length,
                  i64 part, i64 parts, i64 count) {
  FOR_ITEMS(item, count) {
    const i64 row = item / parts * length, first = row + item % parts * part;
    for (i64 i = first; i < LEAST(first + part, row + length); i++) {
      const i64 key = key_of(READ(X, x[i])) ^ -descending;
      i64 place = i;
      for (; place > first && keys[place - 1] > key; place--) {
        keys[place] = keys[place - 1];
        positions[place] = positions[place - 1];
      }
      keys[place] = key;
      positions[place] = i - row;
    }
  }
}

/* Merges pairs of sorted stretches of `width`. A lane finds by bisection where its part of the
 * result begins in each of the two, and merges from there. `part` divides twice the width. */
KERNEL merge(IN(i64) keys, IN(i64) positions, OUT(i64) new_keys, OUT(i64) new_positions,
             i64 width, i64 length, i64 part, i64 parts, i64 count) {
  FOR_ITEMS(item, count) {
    const i64 row = item / parts * length, first = item % parts * part;
    const i64 done = first & (2 * width - 1), start = row + first - done;
    const i64 middle = LEAST(start + width, row + length);
    const i64 end = LEAST(middle + width, row + length);
    i64 low = done - LEAST(done, end - middle), high = LEAST(done, middle - start);
    while (low < high) {
      const i64 guess = (low + high) / 2;
      if (keys[start + guess] <= keys[middle + done - guess - 1]) low = guess + 1;
      else high = guess;
    }
    i64 left = start + low, right = middle + done - low;
    for (i64 i = row + first; i < LEAST(row + first + part, end); i++) {
      const i64 from_left = right == end || (left < middle && keys[left] <= keys[right]);
      const i64 taken = right + ((left - right) & -from_left); /* A branch would be mispredicted. */
      new_keys[i] = keys[taken];
      new_positions[i] = positions[taken];
      left += from_left;
      right += 1 - from_left;
    }
  }
}
