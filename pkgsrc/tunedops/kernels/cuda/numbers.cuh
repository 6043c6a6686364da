// The four element types, without CUDA's headers, which NVRTC does not have.
// The caller defines ELEMENT, the type, and VECTOR, the elements in one load.
#pragma once

typedef long long i64;

struct Half { unsigned short bits; };
struct Brain { unsigned short bits; };

typedef ELEMENT T;

template <class E> struct WideOf { typedef float type; };
template <> struct WideOf<double> { typedef double type; };
typedef WideOf<T>::type Wide;  // in which sums are kept

__device__ inline float widen(float x) { return x; }
__device__ inline double widen(double x) { return x; }
__device__ inline float widen(Brain x) { return __uint_as_float((unsigned)x.bits << 16); }
__device__ inline float widen(Half x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

__device__ inline void narrow(float& to, float x) { to = x; }
__device__ inline void narrow(double& to, double x) { to = x; }
__device__ inline void narrow(Half& to, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
__device__ inline void narrow(Brain& to, float x) {
  const unsigned bits = __float_as_uint(x);
  to.bits = x == x ? (bits + 0x7fff + ((bits >> 16) & 1)) >> 16 : 0x7fc0;
}

__device__ inline float exponential(float x) { return __expf(x); }
__device__ inline double exponential(double x) { return exp(x); }

// Where a softmax's largest score starts. Not -inf, which a score of -inf would turn into a NaN.
constexpr Wide kLowest = sizeof(Wide) == 4 ? Wide(-3.4028234e38f) : Wide(-1.7976931348623157e308);

template <int BYTES> struct RawOf;
template <> struct RawOf<2> { typedef unsigned short type; };
template <> struct RawOf<4> { typedef unsigned type; };
template <> struct RawOf<8> { typedef uint2 type; };
template <> struct RawOf<16> { typedef uint4 type; };
typedef RawOf<VECTOR * sizeof(T)>::type Raw;

union Pack {
  Raw raw;
  T at[VECTOR];
};

__device__ inline Pack load(const T* address) { return {__ldg((const Raw*)address)}; }

// For what is touched once, and should not push the gathered rows out of the cache.
__device__ inline Pack load_once(const T* address) { return {__ldcs((const Raw*)address)}; }
__device__ inline void store_once(T* address, Pack pack) { __stcs((Raw*)address, pack.raw); }
