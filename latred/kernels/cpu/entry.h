// Included last, once the generated text has named its Kernel.
LATRED_END_INLINING

namespace latred {

// Another library may have switched this thread to flushing subnormals or to directed rounding.
struct DefaultArithmetic {
#ifdef __SSE2__
  static constexpr u32 modes = 0xe040;
  const u32 found = __builtin_ia32_stmxcsr();
  DefaultArithmetic() { if (found & modes) __builtin_ia32_ldmxcsr(found & ~modes); }
  ~DefaultArithmetic() { if (found & modes) __builtin_ia32_ldmxcsr(found); }
#else
  DefaultArithmetic() {}
#endif
};

static void run_block(const Job* job, i64 block, int thread) {
  const DefaultArithmetic arithmetic;
  void* buffer = static_cast<char*>(job->buffers) + thread * job->buffer_bytes;
  Kernel::run(*static_cast<const Kernel::Arg*>(job->arg), block, buffer);
}

}  // namespace latred

extern "C" void latred_kernel(const latred::Job* job) {
  using namespace latred;
  if (job->threads > 1) {
    using Pool = void(const Job*, decltype(run_block)*);
    reinterpret_cast<Pool*>(job->pool)(job, run_block);
  } else {
    for (i64 block = 0; block < job->blocks; ++block) run_block(job, block, 0);
  }
}
