// Included last, once the generated text has named its Kernel.
LATRED_END_INLINING

namespace latred {

// Another library may have switched this thread to flushing subnormals or to directed rounding.
struct DefaultArithmetic {
#ifdef __SSE2__
  static constexpr u32 modes = 0xe040;
  const u32 found = __builtin_ia32_stmxcsr();
  DefaultArithmetic() {
    if (found & modes) __builtin_ia32_ldmxcsr(found & ~modes);
  }
  ~DefaultArithmetic() {
    if (found & modes) __builtin_ia32_ldmxcsr(found);
  }
#elif defined(__aarch64__)
  static constexpr u64 modes = 0x1c00003;  // FZ, the rounding mode, AH and FIZ
  u64 found;
  static void set(u64 control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
  DefaultArithmetic() {
    asm volatile("mrs %0, fpcr" : "=r"(found));
    if (found & modes) set(found & ~modes);
  }
  ~DefaultArithmetic() {
    if (found & modes) set(found);
  }
#else
  DefaultArithmetic() {}
#endif
};

__attribute__((noinline)) static void run_block(const Job* job, i64 block, int thread) {
  const DefaultArithmetic arithmetic;
  void* buffer = static_cast<char*>(job->buffers) + thread * job->buffer_bytes;
  Kernel::run(*static_cast<const Kernel::Arg*>(job->arg), block, buffer);
}

static void run_blocks(const Job* job) {
  if (job->threads > 1) {
    using Pool = void(const Job*, decltype(run_block)*);
    reinterpret_cast<Pool*>(job->pool)(job, run_block);
  } else {
    for (i64 block = 0; block < job->blocks; ++block) run_block(job, block, 0);
  }
}

// A kernel with a `launch` runs its blocks itself.
template <class Own>
static auto launch(Own*, Job& job) -> decltype(Own::launch(job, run_blocks)) {
  Own::launch(job, run_blocks);
}
static void launch(void*, Job& job) { run_blocks(&job); }

}  // namespace latred

extern "C" void latred_kernel(latred::Job* job) {
  latred::launch(static_cast<latred::Kernel*>(nullptr), *job);
}
