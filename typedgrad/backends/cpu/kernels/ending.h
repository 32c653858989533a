/* An elementwise formula that a kernel runs on each finished block of its result, while that is in
 * the cache. `tg.jit` adds it to a launch, in place of the pass that would have followed. */
#pragma once
#include "base.h"

/* A compiled formula, on plain rows. */
typedef void Loop(i64 count, char *const *arrays, const Word *scalars);

/* It sees the result, and all its other arrays, as matrices of so many columns. */
typedef struct {
  Loop *loop;
  i64 columns, arrays, is_flat; /* Whether each row of each array begins where the last ended. */
  i64 rest[]; /* For each array, in bytes, its item size and its stride along rows; the scalars. */
} Formula;

/* The last words of a kernel's block. */
typedef struct {
  Item *result;
  const Formula *formula; /* If it is absent, so are its arrays. */
  char *arrays[];
} Ending;

HELPER void run_formula(const Ending *ending, const Item *first, i64 rows, i64 columns) {
  const Formula *f = ending->formula;
  const i64 at = first - ending->result, row = at / f->columns, column = at % f->columns;
  const Word *scalars = (const Word *)(f->rest + 2 * f->arrays);
  char *arrays[f->arrays];
  if (f->is_flat && columns == f->columns) columns *= rows, rows = 1;
  for (i64 r = row; r < row + rows; r++) {
    for (i64 i = 0; i < f->arrays; i++)
      arrays[i] = ending->arrays[i] + column * f->rest[2 * i] + r * f->rest[2 * i + 1];
    f->loop(columns, arrays, scalars);
  }
}

/* Call this once for each part of the result, when the kernel will not touch that again. */
INLINE void end_block(const Ending *ending, const void *first, i64 rows, i64 columns) {
  if (!IS_HALF && ending && ending->formula) run_formula(ending, first, rows, columns);
}
