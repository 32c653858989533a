/* A pool of workers that spin briefly after a job, and then sleep.
 *
 * The caller works too, and never waits for a worker that has not joined, so a busy machine costs
 * little. While one thread has the pool, others run their jobs alone.
 */
#define BUILDING_POOL
#include "pool.h"
#undef NULL
#undef memcpy
#undef memset

#include <stdatomic.h>

#include "system.h"

#define MOST_THREADS 256
#define CHUNK_COST 16384 /* Less work than this is not worth handing over. */
#define SPIN_NS 600000   /* Bridges the Python between two kernels. Yielding would lose the core. */

/* Each thread starts on its own run of chunks, which its cache may still hold, and then steals. */
typedef struct {
  _Alignas(128) _Atomic i64 next;
  i64 end;
} Queue;

static struct {
  Task *task;
  const void *arguments;
  i64 count, chunks, threads;
  Queue queues[MOST_THREADS];
} job;

static _Atomic i64 wanted = 1, epoch, is_open, inside, sleepers, taken;
static i64 workers; /* Guarded by `taken`, as is `job`. */
static Lock bed = NEW_LOCK;
static Bell bell = NEW_BELL;

/* Serves, one at a time, the threads for which no memory was left. */
static _Alignas(64) f32 spare_scratch[SCRATCH_FLOATS];
static Lock spare_lock = NEW_LOCK;

/* One turn of a wait that began at `start`. Gives how long it has lasted. */
static i64 relax(i64 start) {
#if defined __x86_64__
  __builtin_ia32_pause();
#elif defined __aarch64__
  __asm__ volatile("yield");
#endif
  return nanoseconds() - start;
}

static void work(i64 self, f32 *scratch) {
  for (i64 turn = 0; turn < job.threads; turn++) {
    Queue *queue = &job.queues[(self + turn) % job.threads];
    for (i64 chunk; queue->next < queue->end && (chunk = queue->next++) < queue->end;)
      job.task(job.arguments, share(job.count, chunk, job.chunks),
               share(job.count, chunk + 1, job.chunks), scratch);
  }
}

static void await_job(i64 self, i64 seen) {
  for (i64 start = nanoseconds(); self < wanted && relax(start) < SPIN_NS;)
    if (epoch != seen) return;
  lock(&bed);
  sleepers += self < wanted; /* A worker that is not wanted asks for no bell. */
  while (epoch == seen || self >= wanted) {
    wait_for(&bell, &bed);
    if (epoch == seen && self < wanted) sleepers++;
  }
  unlock(&bed);
}

static void serve(long long self) {
  f32 *scratch = own_memory(sizeof spare_scratch);
  while (scratch) {
    const i64 seen = epoch;
    inside++;
    if (is_open && self < job.threads) work(self, scratch);
    inside--;
    await_job(self, seen);
  }
}

static void ring(void) {
  lock(&bed);
  sleepers = 0;
  wake_all(&bell);
  unlock(&bed);
}

void tg_parallel(Task *task, const void *arguments, i64 count, i64 cost) {
  f32 *scratch = own_memory(sizeof spare_scratch);
  if (!scratch) {
    lock(&spare_lock);
    task(arguments, 0, count, spare_scratch);
    unlock(&spare_lock);
    return;
  }
  const i64 chunks = min(min(count, count * cost / CHUNK_COST), 16 * wanted);
  const i64 threads = min(wanted, chunks);
  if (threads < 2 || atomic_exchange(&taken, 1)) {
    task(arguments, 0, count, scratch);
    return;
  }
  job.task = task, job.arguments = arguments;
  job.count = count, job.chunks = chunks, job.threads = threads;
  for (i64 thread = 0; thread < threads; thread++) {
    job.queues[thread].next = share(chunks, thread, threads);
    job.queues[thread].end = share(chunks, thread + 1, threads);
  }
  is_open = 1;
  epoch++;
  if (sleepers) ring();
  while (workers < threads - 1) start_worker(++workers); /* If one cannot start, others steal. */
  work(0, scratch);
  is_open = 0;
  for (i64 start = inside ? nanoseconds() : 0; inside;)
    if (relax(start) > 2 * SPIN_NS) nap();
  taken = 0;
}

i64 tg_threads(void) { return wanted; }

EXPORT void set_threads(const i64 *count) {
  wanted = min(*count, MOST_THREADS);
  ring();
}

/* A forked child has none of the workers, and may have inherited a job or a held lock. */
static void forget_workers(void) {
  workers = 0, is_open = 0, inside = 0, sleepers = 0, taken = 0;
  bed = spare_lock = (Lock)NEW_LOCK;
  bell = (Bell)NEW_BELL;
}

__attribute__((constructor)) static void set_up(void) { set_up_system(forget_workers); }
