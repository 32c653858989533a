/* Runs a CUDA grid on one host thread. The threads of a block are coroutines, each of which runs
 * up to its next barrier. Every other block runs them backwards, to bring out a missing barrier. */
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

/* CuPy builds kernels that flush f32 subnormals to zero. This flushes those of f64 as well. */
#ifdef __SSE__
#define FLOAT_MODE __builtin_ia32_stmxcsr()
#define SET_FLOAT_MODE(mode) __builtin_ia32_ldmxcsr(mode)
#else
#define FLOAT_MODE 0
#define SET_FLOAT_MODE(mode)
#endif
enum { FLUSH_SUBNORMALS = 0x8040 };

enum { MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };
typedef void Kernel(void **arguments);

struct { unsigned x; } threadIdx, blockIdx;
static Kernel *kernel;
static void **arguments;
static jmp_buf scheduler, threads[MOST_THREADS]; /* swapcontext would make a system call. */
static unsigned made, finished;

void __syncthreads(void) {
  if (!_setjmp(threads[threadIdx.x])) _longjmp(scheduler, 1);
}

static void serve(void) {
  for (;;) {
    __syncthreads();
    kernel(arguments);
    finished++;
  }
}

static void make_thread(void) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, serve, 0);
  threadIdx.x = made++;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(threads[thread], 1);
}

/* Gives 0, or 1 if some threads of a block ended while others waited at a barrier. */
int run_grid(Kernel *given, void **given_arguments, unsigned blocks, unsigned block_size) {
  kernel = given;
  arguments = given_arguments;
  while (made < block_size) make_thread();
  const unsigned mode = FLOAT_MODE;
  SET_FLOAT_MODE(mode | FLUSH_SUBNORMALS);
  for (blockIdx.x = 0; blockIdx.x < blocks && made; blockIdx.x++) {
    for (finished = 0; !finished;)
      for (unsigned i = 0; i < block_size; i++) resume(blockIdx.x % 2 ? block_size - 1 - i : i);
    if (finished < block_size) made = 0;
  }
  SET_FLOAT_MODE(mode);
  return !made;
}
