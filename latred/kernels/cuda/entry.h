// Included last, once the generated text has named its Kernel.
namespace latred {
template <class Arg>
struct Aligned {
  alignas(sizeof(Arg) % 16 ? 8 : 16) Arg arg;
};  // for wide loads from it
}  // namespace latred

extern "C" __global__ void __launch_bounds__(latred::Kernel::threads, latred::Kernel::min_blocks)
    latred_kernel(const __grid_constant__ latred::Aligned<latred::Kernel::Arg> aligned) {
  latred::Kernel::run(aligned.arg);
}
