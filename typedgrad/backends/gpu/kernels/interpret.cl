/* Runs any formula of the working type T from a list of instructions; see interpreter.py.
 *
 * An instruction is four bytes: what to do, and three arguments. Its result goes to the register
 * with the instruction's own number. Truth values are 0 and 1 of type T.
 */

enum { $names };
typedef u8 raw;

#if X_IS_FLOAT
#define FROM_INTEGER(value) (T)(value)
#define FROM_FLOAT(D, value) (T)(value)
#elif X_IS_BOOL
#define FROM_INTEGER(value) ((value) != 0)
#define FROM_FLOAT(D, value) ((value) != 0)
#else
#define FROM_INTEGER(value) (T)(value)
#define FROM_FLOAT(D, value) (T)tg_truncate_##D(value)
#endif

#define ELEMENT(D) ((GLOBAL D *)arrays[first])[starts[first] + w.at[first] + j * STRIDE(first, 0)]
#define CASE(name, value) case OP_##name: result = value; break;
#define LOAD_INTEGER(D) case OP_load_##D: result = FROM_INTEGER(ELEMENT(D)); break;
#define ONE(name) case OP_##name: result = PASTE(tg_##name##_, T)(A); break;
#define TWO(name) case OP_##name: result = PASTE(tg_##name##_, T)(A, B); break;
#define A registers[first]
#define B registers[code[i] >> 16 & 255]
#define C registers[code[i] >> 24]

KERNEL interpret(OUT(raw) a0, OUT(raw) a1, OUT(raw) a2, OUT(raw) a3, OUT(raw) a4, OUT(raw) a5,
                 OUT(raw) a6, OUT(raw) a7, SCALAR(T) s0, SCALAR(T) s1, SCALAR(T) s2, SCALAR(T) s3,
                 SCALAR(T) s4, SCALAR(T) s5, SCALAR(T) s6, SCALAR(T) s7, SCALAR(T) s8, SCALAR(T) s9,
                 i64 length, i64 code[INSTRUCTIONS], i64 constants[CONSTANTS], WALK) {
  GLOBAL raw *arrays[] = {a0, a1, a2, a3, a4, a5, a6, a7};
  const i64 starts[] = {arguments.a0, arguments.a1, arguments.a2, arguments.a3,
                        arguments.a4, arguments.a5, arguments.a6, arguments.a7};
  const T scalars[] = {s0, s1, s2, s3, s4, s5, s6, s7, s8, s9};
  T registers[INSTRUCTIONS];
  FOR_RUNS(w) for (i64 j = 0; j < w.run; j++) for (int i = 0; i < length; i++) {
    const int first = code[i] >> 8 & 255;
    union { i64 bits; T value; } constant_bits;
    T result = 0;
    switch (code[i] & 255) {
      LOAD_INTEGER(i32) LOAD_INTEGER(i64) LOAD_INTEGER(u8) LOAD_INTEGER(bool_)
      CASE(load_f16, FROM_FLOAT(f32, READ(f16, ELEMENT(f16))))
      CASE(load_bf16, FROM_FLOAT(f32, READ(bf16, ELEMENT(bf16))))
      CASE(load_f32, FROM_FLOAT(f32, ELEMENT(f32)))
#ifdef TG_HAS_F64
      CASE(load_f64, FROM_FLOAT(f64, ELEMENT(f64)))
#endif
      case OP_store: ELEMENT(T) = B; break;
      case OP_store_bool_: ELEMENT(bool_) = B != 0; break;
      case OP_constant: constant_bits.bits = constants[first]; result = constant_bits.value; break;
      CASE(scalar, scalars[first]) CASE(copy, A) CASE(is_zero, A == 0) CASE(is_not_zero, A != 0)
      CASE(add, A + B) CASE(subtract, A - B) CASE(multiply, A * B) CASE(negative, -A)
      CASE(less, A < B) CASE(less_equal, A <= B) CASE(equal, A == B) CASE(not_equal, A != B)
      CASE(where, A != 0 ? B : C)
      TWO(maximum) TWO(minimum)
#if !X_IS_BOOL
      ONE(abs) TWO(power) TWO(remainder) TWO(floor_divide)
#endif
#if X_IS_FLOAT
      case OP_store_f16: ELEMENT(f16) = WRITE(f16, B); break;
      case OP_store_bf16: ELEMENT(bf16) = WRITE(bf16, B); break;
      CASE(divide, A / B)
      ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(sqrt) ONE(sin) ONE(cos) ONE(tan) ONE(tanh)
      ONE(erf) ONE(floor) ONE(ceil) ONE(rint) ONE(exp2) ONE(log2) ONE(log10) TWO(arctan2)
#else
      CASE(bitwise_and, A & B) CASE(bitwise_or, A | B) CASE(bitwise_xor, A ^ B) CASE(invert, ~A)
#if !X_IS_BOOL
      TWO(left_shift) TWO(right_shift)
#endif
#endif
    }
    registers[i] = result;
  }
}
