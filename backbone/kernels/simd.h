// Vectors of floats as wide as the target's registers, and their loads and stores in float32 and bfloat16.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))  // for lambdas
#define UNROLL _Pragma("GCC unroll 16")

// The tests set SARL_LANES to run the widths of other processors.
#if defined(SARL_LANES)
constexpr int LANES = SARL_LANES;
#elif defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
#if defined(__AVX512F__) && !defined(SARL_LANES)
#define USE_AVX512
#elif defined(__AVX2__) && !defined(SARL_LANES)
#define USE_AVX2
#endif

using Index = int64_t;
using Vec = float __attribute__((vector_size(4 * LANES)));
using Ints = int32_t __attribute__((vector_size(4 * LANES)));  // also what comparisons give: -1 or 0
using Words = uint32_t __attribute__((vector_size(4 * LANES)));
using Halves = uint16_t __attribute__((vector_size(2 * LANES)));
struct BFloat16 {
    uint16_t bits;
};

// Calls body(a value of the type that the maps hold).
template <class Body>
INLINE void with_type(bool bfloat16, Body body) {
    bfloat16 ? body(BFloat16{}) : body(float{});
}

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

INLINE Vec splat(float value) { return value - Vec{}; }
INLINE Vec where(Ints mask, Vec yes, Vec no) { return Vec((mask & Ints(yes)) | (~mask & Ints(no))); }

INLINE Ints lane_numbers() {
    Ints numbers{};
    UNROLL for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

// A comparison as one bit per lane, and back.
INLINE unsigned to_bits(Ints mask) {
#if defined(USE_AVX512)
    return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
#elif defined(USE_AVX2)
    return _mm256_movemask_ps(__m256(mask));
#else
    mask &= 1 << lane_numbers();
    unsigned bits = 0;
    UNROLL for (int i = 0; i < LANES; i++) bits |= mask[i];
    return bits;
#endif
}
INLINE Ints from_bits(int bits) { return (bits & (1 << lane_numbers())) != 0; }

// Combines the lanes of `v` into one value, half against half.
template <class T, int N = LANES, class V, class Combine>
INLINE T fold(V v, Combine combine) {
    if constexpr (N == 2) {
        return combine(v[0], v[1]);
    } else {
        typedef T Half __attribute__((vector_size(2 * N)));
        Half low, high;
        std::memcpy(&low, &v, sizeof low);
        std::memcpy(&high, reinterpret_cast<char*>(&v) + sizeof low, sizeof high);
        return fold<T, N / 2>(combine(low, high), combine);
    }
}

// The nearest value that T can hold.
template <class T>
INLINE Vec rounded(Vec v) {
    if constexpr (std::is_same_v<T, float>) return v;
    Words bits = Words(v);
    return where(v == v, Vec((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000), splat(__builtin_nanf("")));
}

// Loads and stores take a number of lanes: `Full`, or an int below LANES. Lanes that are not loaded are 0.
using Full = std::integral_constant<int, LANES>;

// Calls body(offset, lanes) for each vector of `count` values.
template <class Body>
INLINE void for_vectors(Index count, Body body) {
    Index at = 0;
    for (; at + LANES <= count; at += LANES) body(at, Full{});
    if (at < count) body(at, int(count - at));
}

// Copies fewer than LANES values in pieces of constant size, which need no call.
template <class T>
INLINE void copy_few(void* to, const void* from, int count) {
    int done = 0;
    UNROLL for (int piece = 8; piece > 0; piece /= 2) {
        if (piece >= LANES || !(count & piece)) continue;
        std::memcpy(static_cast<T*>(to) + done, static_cast<const T*>(from) + done, piece * sizeof(T));
        done += piece;
    }
}

INLINE Vec load(const float* from, Full = {}) {
    Vec v;
    std::memcpy(&v, from, sizeof v);
    return v;
}

INLINE Vec load(const float* from, int lanes) {
#if defined(USE_AVX512)
    return _mm512_maskz_loadu_ps((1u << lanes) - 1, from);
#elif defined(USE_AVX2)
    return _mm256_maskload_ps(from, __m256i(lane_numbers() < lanes));
#else
    Vec v{};
    copy_few<float>(&v, from, lanes);
    return v;
#endif
}

INLINE void store(float* to, Vec v, Full = {}) {
    using Unaligned = float __attribute__((vector_size(4 * LANES), aligned(4)));
    *reinterpret_cast<Unaligned*>(to) = v;
}

INLINE void store(float* to, Vec v, int lanes) {
#if defined(USE_AVX512)
    _mm512_mask_storeu_ps(to, (1u << lanes) - 1, v);
#else
    copy_few<float>(to, &v, lanes);
#endif
}

template <class Lanes>
INLINE Vec load(const BFloat16* from, Lanes lanes) {
#if defined(USE_AVX512) && defined(__AVX512BW__) && defined(__AVX512VL__)
    return Vec(Words(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16((1u << lanes) - 1, from))) << 16);
#else
    Halves halves{};
    if (lanes == LANES) std::memcpy(&halves, from, sizeof halves);
    else copy_few<uint16_t>(&halves, from, lanes);
    return Vec(__builtin_convertvector(halves, Words) << 16);
#endif
}

// `v` must be `rounded` already.
template <class Lanes>
INLINE void store(BFloat16* to, Vec v, Lanes lanes) {
    Halves halves = __builtin_convertvector(Words(v) >> 16, Halves);
#if defined(USE_AVX512) && defined(__AVX512BW__) && defined(__AVX512VL__)
    _mm256_mask_storeu_epi16(to, (1u << lanes) - 1, __m256i(halves));
#else
    if (lanes == LANES) std::memcpy(to, &halves, sizeof halves);
    else copy_few<uint16_t>(to, &halves, lanes);
#endif
}
