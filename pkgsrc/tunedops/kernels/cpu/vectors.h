// Vectors of any lane count, in the compiler's own vector types, and loads that widen to them.
#pragma once
#include <cstdint>
#include <cstring>
#include <type_traits>
#if defined(__F16C__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))  // for a lambda
#define EXPORT extern "C" __attribute__((visibility("default")))

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

struct Half { uint16_t bits; };
struct Brain { uint16_t bits; };

// The type in which sums of T are kept.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class E, int L>
struct VectorOf { typedef E type __attribute__((vector_size(L * sizeof(E)))); };
template <class E, int L>
using Vector = typename VectorOf<E, L>::type;

template <class To, class From>
INLINE To as(From from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

template <class V>
INLINE V read(const void* address) {
  V v;
  std::memcpy(&v, address, sizeof v);
  return v;
}

INLINE float half_to_float(uint16_t bits) {
  const uint32_t size = bits & 0x7fff;
  const float magnitude = size < 0x400     ? size * 0x1p-24f
                          : size < 0x7c00 ? as<float>((size << 13) + (112u << 23))
                                          : as<float>((size << 13) | 0x7f800000u);
  return bits & 0x8000 ? -magnitude : magnitude;
}

// Rounds to nearest, ties to even.
INLINE uint16_t float_to_half(float value) {
  const uint32_t sign = (as<uint32_t>(value) >> 16) & 0x8000, size = as<uint32_t>(value) & 0x7fffffff;
  if (size > 0x7f800000) return sign | 0x7e00;
  if (size >= 0x47800000) return sign | 0x7c00;
  // A subnormal: adding 0.5 leaves just its bits in the mantissa, rounded by the hardware.
  if (size < 0x38800000) return sign | (as<uint32_t>(as<float>(size) + 0.5f) - as<uint32_t>(0.5f));
  return sign | ((size - (112u << 23) + 0xfff + ((size >> 13) & 1)) >> 13);
}

template <int L, class T>
INLINE Vector<Wide<T>, L> load(const T* source) {
  using V = Vector<Wide<T>, L>;
  if constexpr (std::is_same_v<T, Brain>) {
    return as<V>(__builtin_convertvector(read<Vector<uint16_t, L>>(source), Vector<uint32_t, L>) << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    if constexpr (L == 16) return as<V>(_mm512_cvtph_ps(read<__m256i>(source)));
#endif
#if defined(__F16C__)
    if constexpr (L == 8) return as<V>(_mm256_cvtph_ps(read<__m128i>(source)));
    if constexpr (L == 4) return as<V>(_mm_cvtph_ps(_mm_cvtsi64_si128(read<int64_t>(source))));
#endif
    V v{};
    for (int lane = 0; lane < L; ++lane) v[lane] = half_to_float(source[lane].bits);
    return v;
  } else {
    return read<V>(source);
  }
}

template <int L, class T>
INLINE void store(T* target, Vector<Wide<T>, L> v) {
  if constexpr (std::is_same_v<T, Brain>) {
    using U = Vector<uint32_t, L>;
    const U bits = as<U>(v), rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    const auto narrow = __builtin_convertvector(v == v ? rounded : U{} + 0x7fc0, Vector<uint16_t, L>);
    std::memcpy(target, &narrow, sizeof narrow);
  } else if constexpr (std::is_same_v<T, Half>) {
#if defined(__AVX512F__)
    if constexpr (L == 16) return _mm256_storeu_si256((__m256i*)target, _mm512_cvtps_ph(as<__m512>(v), 0));
#endif
#if defined(__F16C__)
    if constexpr (L == 8) return _mm_storeu_si128((__m128i*)target, _mm256_cvtps_ph(as<__m256>(v), 0));
#endif
    for (int lane = 0; lane < L; ++lane) target[lane].bits = float_to_half(v[lane]);
  } else {
    std::memcpy(target, &v, sizeof v);
  }
}

template <class T>
INLINE Wide<T> get(const T* source) { return load<1>(source)[0]; }
template <class T>
INLINE void put(T* target, Wide<T> value) { store<1>(target, Vector<Wide<T>, 1>{value}); }

template <class E, int L>
INLINE E add_lanes(Vector<E, L> v) {
  if constexpr (L == 1) {
    return v[0];
  } else if constexpr (L == 2) {
    return v[0] + v[1];
  } else {
    union { Vector<E, L> whole; Vector<E, L / 2> halves[2]; } split{v};
    return add_lanes<E, L / 2>(split.halves[0] + split.halves[1]);
  }
}

// Calls `body` with a null pointer of the numbered type.
template <class Body>
int by_dtype(int64_t dtype, Body body) {
  switch (dtype) {
    case 0: return body((float*)nullptr);
    case 1: return body((double*)nullptr);
    case 2: return body((Half*)nullptr);
    default: return body((Brain*)nullptr);
  }
}
