/* What pool.c needs of the operating system, on Windows and on POSIX.
 *
 *   Lock, Bell        a mutex and a condition variable, which start as NEW_LOCK and NEW_BELL
 *   start_worker      runs `serve(number)` on a new thread, if the system grants one
 *   own_memory        the calling thread's block, which is freed when it ends; NULL if there is none
 *   set_up_system     must come first. A forked child calls its argument
 */
#pragma once

static void serve(long long number);

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#define NOMINMAX
#include <windows.h>

typedef SRWLOCK Lock;
typedef CONDITION_VARIABLE Bell;
#define NEW_LOCK SRWLOCK_INIT
#define NEW_BELL CONDITION_VARIABLE_INIT
#define lock AcquireSRWLockExclusive
#define unlock ReleaseSRWLockExclusive
#define wait_for(bell, held) SleepConditionVariableSRW(bell, held, INFINITE, 0)
#define wake_all WakeAllConditionVariable
#define nap SwitchToThread /* The shortest sleep would take 15 ms. */

static DWORD memory_key;
static double tick; /* In nanoseconds. */

static long long nanoseconds(void) {
  LARGE_INTEGER now;
  QueryPerformanceCounter(&now);
  return now.QuadPart * tick;
}

static DWORD WINAPI run_worker(void *number) { return serve((long long)number), 0; }

static void start_worker(long long number) {
  HANDLE thread = CreateThread(NULL, 0, run_worker, (void *)number, 0, NULL);
  if (thread) CloseHandle(thread);
}

static void WINAPI free_memory(void *memory) { VirtualFree(memory, 0, MEM_RELEASE); }

static void *own_memory(size_t bytes) {
  void *memory = FlsGetValue(memory_key);
  if (memory) return memory;
  memory = VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (memory && !FlsSetValue(memory_key, memory)) return free_memory(memory), NULL;
  return memory;
}

static void set_up_system(void (*after_fork)(void)) {
  LARGE_INTEGER frequency;
  QueryPerformanceFrequency(&frequency);
  tick = 1e9 / frequency.QuadPart;
  memory_key = FlsAlloc(free_memory);
}

#else

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

typedef pthread_mutex_t Lock;
typedef pthread_cond_t Bell;
#define NEW_LOCK PTHREAD_MUTEX_INITIALIZER
#define NEW_BELL PTHREAD_COND_INITIALIZER
#define lock pthread_mutex_lock
#define unlock pthread_mutex_unlock
#define wait_for pthread_cond_wait
#define wake_all pthread_cond_broadcast
#define nap() nanosleep(&(struct timespec){0, 10000}, NULL)

static pthread_key_t memory_key;

static long long nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void *run_worker(void *number) { return serve((long long)number), NULL; }

/* Workers block all signals, so that Ctrl-C reaches Python. */
static void start_worker(long long number) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  if (!pthread_create(&thread, NULL, run_worker, (void *)number)) pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void *own_memory(size_t bytes) {
  void *memory = pthread_getspecific(memory_key);
  if (memory) return memory;
  if (posix_memalign(&memory, 4096, bytes)) return NULL;
  pthread_setspecific(memory_key, memory);
  return memory;
}

static void set_up_system(void (*after_fork)(void)) {
  pthread_key_create(&memory_key, free);
  pthread_atfork(NULL, NULL, after_fork);
}

#endif
