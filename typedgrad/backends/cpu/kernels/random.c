/* The Philox4x32-10 stream, as `Backend.random` defines it. */
#include "pool.h"

#define BLOCKS 64 /* Of four words, made side by side. */

enum { AS_F32, AS_F64, AS_I64 };

typedef struct {
  u64 key, draw;
  i64 count, kind;
  void *y;
} Random;

INLINE i64 values_per_run(const Random *p) { return p->kind == AS_F32 ? 4 * BLOCKS : 2 * BLOCKS; }

TASK(draw_runs) {
  const Random *p = arguments;
  for (i64 run = begin; run < end; run++) {
    u32 words[4 * BLOCKS];
    const u64 block = run * BLOCKS;
    for (u32 i = 0; i < BLOCKS; i++) {
      u32 a = (u32)block + i, b = block >> 32, c = p->draw, d = p->draw >> 32;
      u32 key0 = p->key, key1 = p->key >> 32;
      UNROLLED for (int round = 0; round < 10; round++) {
        const u64 first = (u64)a * 0xD2511F53, second = (u64)c * 0xCD9E8D57;
        a = (u32)(second >> 32) ^ b ^ key0, b = second;
        c = (u32)(first >> 32) ^ d ^ key1, d = first;
        key0 += 0x9E3779B9, key1 += 0xBB67AE85;
      }
      words[4 * i] = a, words[4 * i + 1] = b, words[4 * i + 2] = c, words[4 * i + 3] = d;
    }
    const i64 start = run * values_per_run(p), count = min(values_per_run(p), p->count - start);
    if (p->kind == AS_F32) {
      f32 *y = (f32 *)p->y + start;
      for (i64 i = 0; i < count; i++) y[i] = (i32)(words[i] >> 8) * 0x1p-24f;
      continue;
    }
    for (i64 i = 0; i < count; i++) {
      const u64 wide = words[2 * i] | (u64)words[2 * i + 1] << 32;
      if (p->kind == AS_F64) ((f64 *)p->y)[start + i] = (i64)(wide >> 11) * 0x1p-53;
      else ((i64 *)p->y)[start + i] = wide >> 1;
    }
  }
}

KERNEL(draw, Random, draw_runs, ceil_div(p->count, values_per_run(p)), 16 * BLOCKS)
