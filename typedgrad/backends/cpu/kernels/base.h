/* What every kernel starts from. It includes no system header, to keep compiling short.
 *
 * A kernel is `EXPORT void name(const Arguments *)`. The block holds 8-byte words only: first the
 * numbers, then the arrays' addresses, as `Launcher.launch` packs them. An absent array is NULL.
 */
#pragma once

typedef float f32;
typedef double f64;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8, bool_;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;

/* Structs, so that arithmetic on them does not compile: vector.h widens and narrows them. */
typedef struct {
  u16 bits;
} f16;
typedef struct {
  u16 bits;
} bf16;

/* How a kernel's arrays of floats are stored. A file is compiled once for each type that a program
 * uses, and always computes in f32. */
#ifdef HALF
typedef HALF Item;
#define IS_HALF 1
#else
typedef f32 Item;
#define IS_HALF 0
#endif
#define ITEM_BYTES ((i64)sizeof(Item))

typedef union {
  i64 integer;
  f64 real;
  char *address;
} Word;

#ifdef _WIN32
#define EXPORT __attribute__((dllexport))
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define INLINE static inline __attribute__((always_inline, unused))
#define HELPER static __attribute__((unused))
#define NULL ((void *)0)
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define memcpy __builtin_memcpy
#define memset __builtin_memset

/* INDEPENDENT promises that no iteration of the next loop reads what another writes. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define UNROLLED _Pragma("unroll")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define UNROLLED _Pragma("GCC unroll 64")
#endif

INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
INLINE i64 round_up(i64 a, i64 b) { return ceil_div(a, b) * b; }

/* Where share `part` of `parts` nearly equal ones begins. */
INLINE i64 share(i64 count, i64 part, i64 parts) { return count * part / parts; }

/* The position of element `flat` in an array of these sizes. */
INLINE void locate(i64 *position, const i64 *sizes, i64 rank, i64 flat) {
  for (i64 axis = rank - 1; axis >= 0; axis--) {
    position[axis] = flat ? flat % sizes[axis] : 0;
    if (flat) flat /= sizes[axis];
  }
}

INLINE void advance(i64 *position, const i64 *sizes, i64 rank) {
  for (i64 axis = rank - 1; axis >= 0 && ++position[axis] == sizes[axis]; axis--)
    position[axis] = 0;
}

/* An index that counts from the end if it is negative, and never leaves its axis. */
INLINE i64 clamped(i64 index, i64 length) {
  return max(0, min(index < 0 ? index + length : index, length - 1));
}

INLINE i64 offset_of(const i64 *position, const i64 *strides, i64 rank) {
  i64 offset = 0;
  for (i64 axis = 0; axis < rank; axis++) offset += position[axis] * strides[axis];
  return offset;
}
