/* Between vectors of floats and of 16-bit values. A part of vector.h.
 *
 * Narrowing rounds to the nearest, and ties to even. Subnormals, infinities and NaN are kept.
 * Instructions are named in assembly, since the builtins differ from compiler to compiler.
 */
typedef u16 Halves __attribute__((vector_size(2 * LANES)));
typedef u16 UnalignedHalves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
typedef u32 Words __attribute__((vector_size(4 * LANES)));

#define X86(instruction, Result, x)                      \
  ({                                                     \
    Result result;                                       \
    __asm__(instruction " %1, %0" : "=v"(result) : "v"(x)); \
    result;                                              \
  })
#if defined __AVX512F__ || (LANES == 8 && defined __AVX2__ && defined __F16C__)
#define X86_HALVES
#endif

INLINE Words pick_words(Mask take, Words a, Words b) {
  return (Words)pick(take, (Vector)a, (Vector)b);
}

/* Each value in the low half of a word, and back. */
INLINE Words as_words(Halves x) {
#if defined X86_HALVES && !defined __clang__ /* gcc would do it in two parts. */
  return X86("vpmovzxwd", Words, x);
#else
  return __builtin_convertvector(x, Words);
#endif
}
INLINE Halves as_halves(Words x) {
#ifdef __AVX512F__
  return X86("vpmovdw", Halves, x);
#else
  return __builtin_convertvector(x, Halves);
#endif
}

/* A bf16 is the upper half of an f32. */
INLINE Vector from_bf16(Halves x) { return (Vector)(as_words(x) << 16); }
INLINE Halves to_bf16(Vector x) {
  const Words bits = (Words)x, rounded = bits + 0x7fff + (bits >> 16 & 1);
  return as_halves(pick_words(x != x, bits | 0x400000, rounded) >> 16);
}

#ifdef X86_HALVES
INLINE Vector from_f16(Halves x) { return X86("vcvtph2ps", Vector, x); }
INLINE Halves to_f16(Vector x) { return X86("vcvtps2ph $0,", Halves, x); }
#elif LANES == 4 && defined __aarch64__
INLINE Vector from_f16(Halves x) {
  Vector result;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(result) : "w"(x));
  return result;
}
INLINE Halves to_f16(Vector x) {
  Halves result;
  __asm__("fcvtn %0.4h, %1.4s" : "=w"(result) : "w"(x));
  return result;
}
#else
/* The exponents' biases differ by 112. Subnormals are shifted into place by a float addition. */
INLINE Vector from_f16(Halves x) {
  const Words bits = as_words(x), size = (bits & 0x7fff) << 13;
  const Words subnormal = (Words)((Vector)(size + (113 << 23)) - 0x1p-14f);
  const Words finite = pick_words((Mask)size < 1 << 23, subnormal, size + (112 << 23));
  return (Vector)(pick_words((Mask)size >= 31 << 23, size | 255 << 23, finite) | bits >> 15 << 31);
}
INLINE Halves to_f16(Vector x) {
  const Words bits = (Words)x & 0x7fffffff;
  const Vector size = (Vector)bits;
  const Words normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  const Words finite = pick_words(size < 0x1p-14f, (Words)(size + 0.5f) - (126 << 23), normal);
  const Words special = 0x7c00 | ((Words)(x != x) & 0x200);
  return as_halves(pick_words(size < 0x1p16f, finite, special) | (Words)x >> 31 << 15);
}
#endif

/* The first `count` lanes, as in `load_some_f32`. */
#if defined __AVX512BW__ && defined __AVX512VL__ && !defined SANITIZED
typedef short Shorts __attribute__((vector_size(2 * LANES)));
INLINE Halves load_halves(const void *from, i64 count) {
  return (Halves)__builtin_ia32_loaddquhi256_mask(from, (Shorts){0}, lane_bits(count));
}
INLINE void store_halves(void *to, Halves x, i64 count) {
  __builtin_ia32_storedquhi256_mask(to, (Shorts)x, lane_bits(count));
}
#else
HELPER __attribute__((noinline)) Halves load_few_halves(const u16 *from, i64 count) {
#if LANES == 8 && !defined SANITIZED /* Whole pairs, and then the last value. */
  typedef f32 Pairs __attribute__((vector_size(16)));
  typedef i32 PairMask __attribute__((vector_size(16)));
  const PairMask whole = (PairMask){1, 3, 5, 7} < (i32)count;
  const Halves last = (Halves)((Halves){1, 2, 3, 4, 5, 6, 7, 8} == (u16)count) & from[count - 1];
  return (Halves)__builtin_ia32_maskloadps((const Pairs *)from, whole) | last;
#else
  Halves x = {0};
  for (i64 lane = 0; lane < count; lane++) x[lane] = from[lane];
  return x;
#endif
}
HELPER __attribute__((noinline)) void store_few_halves(u16 *to, Halves x, i64 count) {
  const u16 *from = (const u16 *)&x;
  UNROLLED for (int piece = LANES / 2; piece; piece /= 2)
    if (count & piece) memcpy(to, from, 2 * piece), to += piece, from += piece;
}
INLINE Halves load_halves(const void *from, i64 count) {
  if (__builtin_expect(count >= LANES, 1)) return *(const UnalignedHalves *)from;
  return load_few_halves(from, count);
}
INLINE void store_halves(void *to, Halves x, i64 count) {
  if (__builtin_expect(count >= LANES, 1)) *(UnalignedHalves *)to = x;
  else store_few_halves(to, x, count);
}
#endif

/* Plain u16 goes to a lane and back unchanged, for copies. */
INLINE Vector from_u16(Halves x) { return (Vector)as_words(x); }
INLINE Halves to_u16(Vector x) { return as_halves((Words)x); }

#define LOADS_AND_STORES(T)                                                                       \
  INLINE Vector load_##T(const T *from) { return from_##T(*(const UnalignedHalves *)from); }      \
  INLINE void store_##T(T *to, Vector x) { *(UnalignedHalves *)to = to_##T(x); }                  \
  INLINE Vector load_some_##T(const T *from, i64 count) {                                         \
    return from_##T(load_halves(from, count));                                                    \
  }                                                                                               \
  INLINE void store_some_##T(T *to, Vector x, i64 count) { store_halves(to, to_##T(x), count); }  \
  INLINE f32 get_##T(const void *from) { return from_##T((Halves){*(const u16 *)from})[0]; }      \
  INLINE void put_##T(void *to, f32 x) { *(u16 *)to = to_##T(splat(x))[0]; }

LOADS_AND_STORES(f16)
LOADS_AND_STORES(bf16)
LOADS_AND_STORES(u16)
