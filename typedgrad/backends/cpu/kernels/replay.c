/* Calls kernels one after another, for a jitted function. */
#include "base.h"

typedef struct {
  i64 count;
  i64 rest[]; /* For each call: the kernel, the number of words in its block, and the block. */
} Replay;

EXPORT void replay(const Replay *p) {
  const i64 *call = p->rest;
  for (i64 i = 0; i < p->count; i++, call += 2 + call[1])
    ((void (*)(const void *))call[0])(call + 2);
}
