/* Several callers share the pool while its size changes. Built with ThreadSanitizer. */
#include "pool.c"

#define ITEMS 97

TASK(count_up) {
  i64 *counts = (i64 *)arguments;
  for (i64 i = begin; i < end; i++) scratch[0] = counts[i], counts[i] = scratch[0] + 1;
}

static void *call(void *unused) {
  i64 counts[ITEMS] = {0};
  for (i64 job = 1; job <= 3000; job++) {
    if (job % 100 == 1) set_threads(&(i64){1 + job / 100 % 5});
    if (job % 250 == 0) nanosleep(&(struct timespec){0, 5 * SPIN_NS}, NULL); /* Workers doze off. */
    tg_parallel(count_up, counts, ITEMS, HEAVY);
    for (i64 i = 0; i < ITEMS; i++)
      if (counts[i] != job) exit(1);
  }
  return unused;
}

int main(void) {
  pthread_t callers[3];
  for (int i = 0; i < 3; i++) pthread_create(&callers[i], NULL, call, NULL);
  for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
  call(NULL);
  return 0;
}
