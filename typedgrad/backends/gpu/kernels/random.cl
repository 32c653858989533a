/* Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). */

/* A block is four values of 32 bits, or two of 64. This stores up to `most` of them. */
TG_INLINE void draw_block(GLOBAL X *y, u64 key, u64 draw, i64 block, i64 most) {
  u32 a = (u32)block, b = (u32)(block >> 32), c = (u32)draw, d = (u32)(draw >> 32);
  u32 low_key = (u32)key, high_key = (u32)(key >> 32);
  UNROLLED for (int turn = 0; turn < 10; turn++) {
    const u64 first = (u64)a * 0xD2511F53u, second = (u64)c * 0xCD9E8D57u;
    a = (u32)(second >> 32) ^ b ^ low_key;
    b = (u32)second;
    c = (u32)(first >> 32) ^ d ^ high_key;
    d = (u32)first;
    low_key += 0x9E3779B9u;
    high_key += 0xBB67AE85u;
  }
#if X_BYTES == 4
  const u32 words[4] = {a, b, c, d};
  UNROLLED for (int i = 0; i < 4; i++)
    if (i < most) y[4 * block + i] = (f32)(i32)(words[i] >> 8) / 16777216;
#else
  const u64 words[2] = {a | (u64)b << 32, c | (u64)d << 32};
  UNROLLED for (int i = 0; i < 2; i++)
    if (i < most)
      y[2 * block + i] = X_IS_FLOAT ? (X)(words[i] >> 11) / ((i64)1 << 53) : (X)(words[i] >> 1);
#endif
}

KERNEL random_blocks(OUT(X) y, SCALAR(u64) key, SCALAR(u64) draw, i64 blocks) {
  FOR_ITEMS(block, blocks) draw_block(y, key, draw, block, 4);
}

/* For a replay: `place` holds the key and the draw, and the last block may be cut short. */
KERNEL random_at(OUT(X) y, IN(i64) place, i64 blocks, i64 count) {
  const u64 key = (u64)place[0], draw = (u64)place[1];
  FOR_ITEMS(block, blocks) draw_block(y, key, draw, block, count - block * (16 / X_BYTES));
}

KERNEL arange(OUT(i64) y, i64 count) {
  FOR_ITEMS(i, count) y[i] = i;
}
