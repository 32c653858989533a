/* The one thread pool. Other libraries reach it through pointers that library.py fills in. */
#pragma once
#include "base.h"

#ifdef BUILDING_POOL
#define FROM_POOL(name) name
#else
#define FROM_POOL(name) (*name)
#endif

/* Each thread has this much memory of its own. Only the pages that it uses are ever mapped. */
#define SCRATCH_FLOATS (2 << 20)

/* Does the items from `begin` up to `end`. Its results may not depend on how they are grouped. */
typedef void Task(const void *arguments, i64 begin, i64 end, f32 *scratch);

/* Runs `count` items, each about as slow as copying `cost` floats. A task may not call this. */
EXPORT void FROM_POOL(tg_parallel)(Task *task, const void *arguments, i64 count, i64 cost);
EXPORT i64 FROM_POOL(tg_threads)(void);

#define HEAVY (1 << 20) /* The cost of an item that is always worth a thread. */
#define TASK(name) static void name(const void *arguments, i64 begin, i64 end, f32 *scratch)

/* Exports a kernel that is one parallel loop. `count` and `cost` may read the arguments, `p`. */
#define KERNEL(name, Arguments, task, count, cost) \
  EXPORT void name(const Arguments *p) { tg_parallel(task, p, count, cost); }
