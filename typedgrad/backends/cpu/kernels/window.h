/* The geometry of a convolution or a pool. Images are plain (N, H, W, C): channels last. */
#pragma once
#include "base.h"

typedef struct {
  i64 y, x;
} Pair;

/* After the sizes, the fields of `windows.Window`. */
typedef struct {
  i64 batch, channels, filters;
  Pair input, output, kernel, stride, padding, dilation;
  i64 groups;
} Window;

INLINE i64 area(Pair size) { return size.y * size.x; }
INLINE int within(i64 position, i64 size) { return (u64)position < (u64)size; }

/* The gradient of a depthwise convolution's filters. Two files have a kernel for it. */
typedef struct {
  Window window;
  i64 parts;
  const Item *x, *gy;
  f32 *totals; /* (parts, KH, KW, C) */
} FilterGrad;
