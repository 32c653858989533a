/* exp and its kin in f32, without branches, within 3 units in the last place.
 *
 * Included once for scalars and once for vectors. The includer defines Real, Bits, Unsigned,
 * NAMED(name), MAD(a, b, c), PICK(condition, a, b), EVERY(number), BITS(real), REAL(bits) and
 * TO_REAL(integer). The coefficients are minimax fits.
 */

#define HORNER(x, ...)                                               \
  ({                                                                 \
    const f32 terms[] = {__VA_ARGS__};                               \
    Real total = EVERY(terms[0]);                                    \
    UNROLLED for (unsigned i = 1; i < sizeof terms / 4; i++)         \
      total = MAD(total, x, EVERY(terms[i]));                        \
    total;                                                           \
  })
#define MAGNITUDE(x) REAL(BITS(x) & 0x7fffffff)
#define WITH_SIGN_OF(x, magnitude) REAL(BITS(magnitude) | (BITS(x) & ~0x7fffffff))
#define POWER_OF_TWO(n) REAL(((n) + 127) * (1 << 23))

/* Splits exp(x) into 2**n * (1 + result). These functions wait on their longest chain of steps, so
 * polynomials are taken in pairs of terms. */
INLINE Real NAMED(exp_rest)(Real x, Bits *n) {
  const Real rounder = EVERY(0x1.8p23f), shifted = MAD(x, EVERY(1.44269504f), rounder);
  const Real whole = shifted - rounder;
  *n = BITS(shifted) - BITS(rounder);
  /* log(2) in two parts, of which the first multiplies exactly. */
  const Real r = MAD(whole, EVERY(-1.42860677e-6f), MAD(whole, EVERY(-0.693145752f), x));
  const Real square = r * r;
  const Real high = MAD(square, EVERY(0.0013946454f), HORNER(r, 0.008366589f, 0.04166628f));
  return MAD(MAD(high, square, HORNER(r, 0.16666543f, 0.5f)), square, r);
}

INLINE Real NAMED(exp)(Real x) {
  Bits n;
  const Real rest = NAMED(exp_rest)(x, &n);
  /* 2**n may be out of range, so it is two factors, whose biased exponents add up to `both`. */
  const Unsigned both = (Unsigned)n + 254;
  const Real half = REAL(both >> 1 << 23), other = REAL((both - (both >> 1)) << 23);
  /* Masked scores are common, and computing an underflow is slow. */
  const Real y =
      PICK(x < -104.0f, EVERY(0), MAD(rest, half, half)) * PICK(x < -104.0f, EVERY(0), other);
  return PICK(x > 89.0f, EVERY(INFINITY), y);
}

INLINE Real NAMED(expm1)(Real x) {
  Bits n;
  const Real safe = PICK(x < -20.0f, EVERY(-20.0f), PICK(x > 89.0f, EVERY(89.0f), x));
  const Real rest = NAMED(exp_rest)(safe, &n), half = POWER_OF_TWO(n - 1);
  return PICK(MAGNITUDE(x) < 0x1p-25f, x, MAD(rest, half, half - 0.5f) * 2.0f);
}

/* Splits log(x) into exponent * log(2) + result. What is not finite is all in the result. */
INLINE Real NAMED(log_rest)(Real x, Real *exponent) {
  const Real normal = x * PICK(x < 0x1p-126f, EVERY(0x1p23f), EVERY(1));
  const Bits n = (BITS(normal) - 0x3f2aaaab) >> 23; /* Leaves a factor from 2/3 to 4/3. */
  const Real f = REAL(BITS(normal) - n * (1 << 23)) - 1.0f;
  const Real curve = HORNER(f, -0.1331005f, 0.14004873f, -0.12078632f, 0.14001131f, -0.16689456f,
                            0.2001075f, -0.2499951f, 0.3333321f, -0.5f);
  *exponent = TO_REAL(n) - PICK(x < 0x1p-126f, EVERY(23), EVERY(0));
  const Real edge = PICK(x == 0.0f, EVERY(-INFINITY), PICK(x < 0.0f, EVERY(NAN), x));
  return PICK((x > 0.0f) & (x < INFINITY), MAD(curve, f * f, f), edge);
}

INLINE Real NAMED(log)(Real x) {
  Real exponent;
  const Real rest = NAMED(log_rest)(x, &exponent);
  return MAD(exponent, EVERY(0.693147182f), rest);
}

INLINE Real NAMED(log1p)(Real x) {
  const Real sum = x + 1.0f, lost = (x - (sum - 1.0f)) / sum;
  const Real y = NAMED(log)(sum) + PICK((sum > 0.0f) & (sum < INFINITY), lost, EVERY(0));
  return PICK(x == 0.0f, x, y);
}

INLINE Real NAMED(tanh)(Real x) {
  Bits n;
  const Real size = PICK(MAGNITUDE(x) > 10.0f, EVERY(10), MAGNITUDE(x)), square = size * size;
  const Real rest = NAMED(exp_rest)(size + size, &n), scale = POWER_OF_TWO(n);
  const Real far = 1.0f - 2.0f / MAD(rest, scale, scale + 1.0f);
  const Real curve =
      HORNER(square, -0.00572163f, 0.020655219f, -0.053745143f, 0.13331515f, -0.33333284f);
  return WITH_SIGN_OF(x, PICK(size < 0.625f, MAD(curve * square, size, size), far));
}

/* As -expm1(log(erfc(x))), which is accurate near 0 and near 1 alike. */
INLINE Real NAMED(erf)(Real x) {
  Bits n;
  const Real size = MAGNITUDE(x), square = size * size;
  const Real odd = HORNER(square, -0.00011764145f, -0.0016670288f, 0.019153062f, -0.6366194f);
  const Real even = HORNER(square, 9.256284e-06f, 0.00063283753f, 0.00016039747f, -0.10277783f);
  const Real log_erfc = MAD(MAD(even, size, odd), square, size * -1.1283792f);
  const Real rest = NAMED(exp_rest)(log_erfc, &n), scale = POWER_OF_TWO(n);
  return WITH_SIGN_OF(x, PICK(size > 4.0f, EVERY(1), MAGNITUDE(MAD(rest, scale, scale - 1.0f))));
}
