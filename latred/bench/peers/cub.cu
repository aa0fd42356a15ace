// One pass over 16-byte packs, with plain float64 sums that land in mapped host memory.
#include <cub/device/device_reduce.cuh>
#include <thrust/iterator/counting_iterator.h>

template <class Real>
struct alignas(16) Pack {
  static constexpr int size = 16 / sizeof(Real);
  Real v[size];
};

struct alignas(16) Pair {
  double re, im;
};

struct Add {
  __device__ double operator()(double a, double b) const { return a + b; }
  __device__ Pair operator()(Pair a, Pair b) const { return {a.re + b.re, a.im + b.im}; }
};

template <class Real>
struct Fields {
  Real a;
  const Pack<Real>* x;
  Pack<Real>* y;
};

template <class Real>
__device__ double squares(Pack<Real> x) {
  Real sum = 0;
  for (Real v : x.v) sum += v * v;
  return sum;
}

template <class Real>
struct Norm2 : Fields<Real> {
  __device__ double operator()(int i) const { return squares(this->x[i]); }
};

template <class Real>
struct Dot : Fields<Real> {
  __device__ Pair operator()(int i) const {
    const Pack<Real> x = this->x[i], y = this->y[i];
    Real re = 0, im = 0;
    for (int k = 0; k < x.size; k += 2) {
      re += x.v[k] * y.v[k] + x.v[k + 1] * y.v[k + 1];
      im += x.v[k] * y.v[k + 1] - x.v[k + 1] * y.v[k];
    }
    return {re, im};
  }
};

template <class Real>
struct AxpyNorm : Fields<Real> {
  __device__ double operator()(int i) const {
    const Pack<Real> x = this->x[i];
    Pack<Real> y = this->y[i];
    for (int k = 0; k < x.size; ++k) y.v[k] += this->a * x.v[k];
    this->y[i] = y;
    return squares(y);
  }
};

#define ENTRY(name, Functor, Real, Result)                                                       \
  extern "C" int name(double a, const Pack<Real>* x, Pack<Real>* y, size_t packs, void* scratch, \
                      size_t scratch_bytes, Result* result) {                                    \
    const cudaError_t status = cub::DeviceReduce::TransformReduce(                               \
        scratch, scratch_bytes, thrust::counting_iterator<int>(0), result, int(packs), Add{},    \
        Functor<Real>{{Real(a), x, y}}, Result{});                                               \
    return status ? status : cudaStreamSynchronize(0);                                           \
  }

ENTRY(norm2_float64, Norm2, double, double)
ENTRY(norm2_float32, Norm2, float, double)
ENTRY(c_dot_product_float64, Dot, double, Pair)
ENTRY(c_dot_product_float32, Dot, float, Pair)
ENTRY(axpy_norm_float64, AxpyNorm, double, double)
ENTRY(axpy_norm_float32, AxpyNorm, float, double)
