// Complex numbers and a site's worth of them, for the authors of site kernels.
#pragma once

#include "common/arithmetic.h"

namespace latred {

template <class T>
struct Complex {
  T re, im;

  friend LATRED_INLINE Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend LATRED_INLINE Complex operator-(Complex a, Complex b) {
    return {a.re - b.re, a.im - b.im};
  }
  friend LATRED_INLINE Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend LATRED_INLINE Complex operator*(T a, Complex b) {
    return {multiply(a, b.re), multiply(a, b.im)};
  }
  friend LATRED_INLINE Complex operator*(Complex a, T b) { return b * a; }
  friend LATRED_INLINE Complex operator/(Complex a, T b) { return {a.re / b, a.im / b}; }
  friend LATRED_INLINE Complex operator*(Complex a, Complex b) {
    return {multiply(a.re, b.re) - multiply(a.im, b.im),
            multiply(a.re, b.im) + multiply(a.im, b.re)};
  }
  LATRED_INLINE Complex& operator+=(Complex b) { return *this = *this + b; }
  LATRED_INLINE Complex& operator-=(Complex b) { return *this = *this - b; }
};

template <class T>
LATRED_INLINE Complex<T> conj(Complex<T> z) {
  return {z.re, -z.im};
}

template <class T>
LATRED_INLINE Complex<T> times_i(Complex<T> z) {
  return {-z.im, z.re};
}

template <class T>
LATRED_INLINE T norm2(Complex<T> z) {
  return fma(z.re, z.re, z.im * z.im);
}

// a·b + c
template <class T>
LATRED_INLINE Complex<T> fma(Complex<T> a, Complex<T> b, Complex<T> c) {
  return {fma(-a.im, b.im, fma(a.re, b.re, c.re)), fma(a.im, b.re, fma(a.re, b.im, c.im))};
}

template <class T, int N, class Element = Complex<T>>
struct Vector {
  Element element[N];
  LATRED_INLINE Element& operator[](int i) { return element[i]; }
  LATRED_INLINE const Element& operator[](int i) const { return element[i]; }
};

}  // namespace latred
