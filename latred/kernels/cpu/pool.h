// The worker threads that all CPU kernels share. They survive fork, which GNU OpenMP's do not.
//
// Blocks are handed out on demand and the caller takes them too, so a worker that is slow to wake,
// or a machine with more processes than cores, costs little more than running alone.
LATRED_END_INLINING

#include <pthread.h>
#include <signal.h>

namespace latred {
namespace {

using RunBlock = void(const Job*, i64, int);

// Some tens of microseconds: enough to bridge the gap between two calls of a solver.
constexpr int spins_before_sleep = 2000;

struct Pool {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t posted = PTHREAD_COND_INITIALIZER, drained = PTHREAD_COND_INITIALIZER;
  const Job* job = nullptr;
  RunBlock* run_block = nullptr;
  bool busy = false;
  int workers = 0, seats = 0, working = 0, generation = 0;
  alignas(64) i64 next_block = 0;
} pool;

template <class T>
T peek(const T& value) {
  return __atomic_load_n(&value, __ATOMIC_ACQUIRE);
}

template <class Done>
bool spin_until(const Done& done) {
  for (int spin = 0; spin < spins_before_sleep && !done(); ++spin) {
#ifdef __SSE2__
    __builtin_ia32_pause();
#endif
  }
  return done();
}

// A short wait for the mutex is cheaper spent spinning than asleep.
void lock() {
  bool locked = false;
  if (!spin_until([&] { return locked = locked || pthread_mutex_trylock(&pool.mutex) == 0; })) {
    pthread_mutex_lock(&pool.mutex);
  }
}

// Shares shrink as the job drains: long streams of memory first, an even finish last.
void take_blocks(const Job* job, RunBlock* run_block, int thread) {
  for (;;) {
    const i64 share = greater<i64>(1, (job->blocks - peek(pool.next_block)) / (4 * job->threads));
    const i64 first = __atomic_fetch_add(&pool.next_block, share, __ATOMIC_RELAXED);
    if (first >= job->blocks) return;
    const i64 end = lesser(first + share, job->blocks);
    for (i64 block = first; block < end; ++block) run_block(job, block, thread);
  }
}

void* work(void*) {
  for (int seen = 0;;) {
    spin_until([&] { return peek(pool.generation) != seen; });
    lock();
    while (pool.seats == 0) pthread_cond_wait(&pool.posted, &pool.mutex);
    seen = pool.generation;
    const int thread = pool.seats--;
    __atomic_fetch_add(&pool.working, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&pool.mutex);

    take_blocks(pool.job, pool.run_block, thread);

    if (__atomic_sub_fetch(&pool.working, 1, __ATOMIC_ACQ_REL) == 0) {
      lock();
      pthread_cond_signal(&pool.drained);
      pthread_mutex_unlock(&pool.mutex);
    }
  }
}

// Signals stay with Python's threads. If the system refuses a thread, the others do its share.
void hire(int workers) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 8 << 20);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  while (pool.workers < workers && pthread_create(&thread, &attributes, work, nullptr) == 0) {
    ++pool.workers;
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

// A child process has none of the workers, and hires its own.
__attribute__((constructor)) void reset_in_children() {
  pthread_atfork(nullptr, nullptr, [] { pool = Pool(); });
}

}  // namespace

extern "C" void latred_pool(const Job* job, RunBlock* run_block) {
  lock();
  if (pool.busy) {  // with another Python thread's job
    pthread_mutex_unlock(&pool.mutex);
    for (i64 block = 0; block < job->blocks; ++block) run_block(job, block, 0);
    return;
  }
  if (pool.workers < job->threads - 1) hire(job->threads - 1);
  pool.busy = true;
  pool.job = job;
  pool.run_block = run_block;
  pool.next_block = 0;
  pool.seats = job->threads - 1;
  __atomic_fetch_add(&pool.generation, 1, __ATOMIC_RELEASE);
  pthread_mutex_unlock(&pool.mutex);
  pthread_cond_broadcast(&pool.posted);

  take_blocks(job, run_block, 0);

  spin_until([] { return peek(pool.working) == 0; });
  lock();
  pool.seats = 0;
  while (peek(pool.working) > 0) pthread_cond_wait(&pool.drained, &pool.mutex);
  pool.busy = false;
  pthread_mutex_unlock(&pool.mutex);
}

}  // namespace latred
