// Included last, once the generated text has named its Kernel.
extern "C" __global__ void __launch_bounds__(latred::Kernel::threads, latred::Kernel::min_blocks)
    latred_kernel(const __grid_constant__ latred::Kernel::Arg arg) {
  latred::Kernel::run(arg);
}
