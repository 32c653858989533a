/* Fourier transforms of rows, by Stockham's algorithm. Each lane of a vector has a row of its own,
 * so no lanes are ever shuffled, and no row sees another's rounding or NaN. */
#undef HALF /* The ops widen halves first. */
#include "pool.h"
#include "vector.h"

#define LARGEST_RADIX 64 /* As in fourier.py. */

typedef struct {
  Vector re, im;
} Complex;

typedef struct {
  f32 re, im;
} Root;

typedef struct {
  i64 batch, rows, size;
  i64 batch_stride, row_stride; /* Of the inputs. The rows of a sound's frames overlap. */
  f64 scale;
  const Root *roots; /* exp(-2 pi i k / size) */
  const f32 *window, *real, *imag;
  f32 *new_real, *new_imag;
} Fourier;

INLINE Complex plus(Complex a, Complex b) { return (Complex){a.re + b.re, a.im + b.im}; }
INLINE Complex minus(Complex a, Complex b) { return (Complex){a.re - b.re, a.im - b.im}; }
INLINE Complex scaled(Complex a, f32 by) { return (Complex){a.re * by, a.im * by}; }
INLINE Complex conjugate(Complex a) { return (Complex){a.re, -a.im}; }
INLINE Complex times_i(Complex a) { return (Complex){-a.im, a.re}; }
INLINE Complex rotated(Complex a, Root w) {
  return (Complex){a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re};
}

/* b is the transform of a. The radix's own roots lie `step` apart. */
INLINE void butterfly(const int radix, Complex *a, Complex *b, const Root *roots, i64 step) {
  if (radix == 2) {
    b[0] = plus(a[0], a[1]), b[1] = minus(a[0], a[1]);
  } else if (radix == 4) {
    const Complex even = plus(a[0], a[2]), odd = plus(a[1], a[3]);
    const Complex across = minus(a[0], a[2]), turn = times_i(minus(a[1], a[3]));
    b[0] = plus(even, odd), b[1] = minus(across, turn);
    b[2] = minus(even, odd), b[3] = plus(across, turn);
  } else { /* An odd one: opposite inputs share a cosine, and but for its sign a sine. */
    b[0] = a[0];
    _Pragma("GCC unroll 2") for (int j = 1; j <= radix / 2; j++) {
      const Complex sum = plus(a[j], a[radix - j]);
      a[radix - j] = minus(a[j], a[radix - j]), a[j] = sum, b[0] = plus(b[0], sum);
    }
    _Pragma("GCC unroll 2") for (int k = 1; k <= radix / 2; k++) {
      Complex cosines = a[0], sines = {{0}};
      _Pragma("GCC unroll 2") for (int j = 1, power = k; j <= radix / 2; j++) {
        cosines = plus(cosines, scaled(a[j], roots[power * step].re));
        sines = plus(sines, scaled(a[radix - j], roots[power * step].im));
        power += power + k < radix ? k : k - radix;
      }
      b[k] = plus(cosines, times_i(sines)), b[radix - k] = minus(cosines, times_i(sines));
    }
  }
}

/* Splits each of `done` interleaved transforms into `radix` of the length `left`. */
INLINE void pass(const int radix, const Complex *x, Complex *y, i64 left, i64 done,
                 const Root *roots, i64 step) {
  Complex a[LARGEST_RADIX], b[LARGEST_RADIX];
  for (i64 p = 0; p < left; p++)
    for (i64 q = 0; q < done; q++) {
      _Pragma("GCC unroll 5") for (int j = 0; j < radix; j++) a[j] = x[q + done * (p + j * left)];
      butterfly(radix, a, b, roots, step * done * left);
      _Pragma("GCC unroll 5") for (int k = 0; k < radix; k++)
        y[q + done * (radix * p + k)] = k && p ? rotated(b[k], roots[step * done * p * k]) : b[k];
    }
}

/* Gives x or y, whichever holds the result. The roots of `size` lie `step` apart. */
static Complex *transform(Complex *x, Complex *y, i64 size, const Root *roots, i64 step) {
  for (i64 done = 1, radix; done < size; done *= radix) {
    const i64 rest = size / done;
    for (radix = rest % 4 ? 2 : 4; rest % radix;) radix++;
    if (radix == 2) pass(2, x, y, rest / 2, done, roots, step);
    else if (radix == 3) pass(3, x, y, rest / 3, done, roots, step);
    else if (radix == 4) pass(4, x, y, rest / 4, done, roots, step);
    else if (radix == 5) pass(5, x, y, rest / 5, done, roots, step);
    else pass(radix, x, y, rest / radix, done, roots, step);
    Complex *const result = y;
    y = x, x = result;
  }
  return x;
}

/* The rows that are transformed together: where they start in the inputs, and in all the rows. */
typedef struct {
  const Fourier *of;
  i64 start, first, count;
} Group;

INLINE i64 groups_in(const Fourier *p) { return p->batch * ceil_div(p->rows, LANES); }

INLINE Group group(const Fourier *p, i64 number) {
  const i64 each = ceil_div(p->rows, LANES), matrix = number / each, row = number % each * LANES;
  const i64 start = matrix * p->batch_stride + row * p->row_stride;
  return (Group){p, start, matrix * p->rows + row, min(LANES, p->rows - row)};
}

/* Into every `step`-th vector. Absent rows are zeros. */
static void read_rows(Group g, Vector *to, i64 step, const f32 *x, i64 length) {
  for (i64 j = 0; (!x || g.count < LANES) && j < length; j++) to[j * step] = splat(0);
  if (!x) return;
  transpose_items((f32 *)to, step * LANES, x + g.start, g.of->row_stride, length, g.count);
  for (i64 j = 0; g.of->window && j < length; j++) to[j * step] *= g.of->window[j];
}

static void write_rows(Group g, Vector *from, i64 step, f32 *y, i64 length) {
  for (i64 j = 0; g.of->scale != 1 && j < length; j++) from[j * step] *= (f32)g.of->scale;
  transpose_items(y + g.first * length, length, (f32 *)from, step * LANES, g.count, length);
}

#define EACH_GROUP_OF_ROWS                                     \
  const Fourier *p = arguments;                                \
  const i64 n = p->size, half __attribute__((unused)) = n / 2; \
  Complex *x = (Complex *)scratch, *y = x + n + 1;             \
  for (Group g; begin < end && (g = group(p, begin)).count; begin++)

TASK(complex_rows) {
  EACH_GROUP_OF_ROWS {
    read_rows(g, &x->re, 2, p->real, n), read_rows(g, &x->im, 2, p->imag, n);
    Complex *z = transform(x, y, n, p->roots, 1);
    write_rows(g, &z->re, 2, p->new_real, n), write_rows(g, &z->im, 2, p->new_imag, n);
  }
}

/* A real row of even length is transformed as a complex one of half the length. */
TASK(real_rows) {
  EACH_GROUP_OF_ROWS {
    Complex *bins;
    if (n % 2) {
      read_rows(g, &x->re, 2, p->real, n), read_rows(g, &x->im, 2, NULL, n);
      bins = transform(x, y, n, p->roots, 1);
    } else {
      read_rows(g, &x->re, 1, p->real, n);
      const Complex *z = transform(x, y, half, p->roots, 2);
      bins = z == x ? y : x;
      bins[0] = (Complex){z->re + z->im}, bins[half] = (Complex){z->re - z->im};
      for (i64 k = 1; k <= half / 2; k++) {
        const Complex a = scaled(z[k], 0.5f), b = scaled(conjugate(z[half - k]), 0.5f);
        const Complex even = plus(a, b), odd = times_i(rotated(minus(a, b), p->roots[k]));
        bins[k] = minus(even, odd), bins[half - k] = conjugate(plus(even, odd));
      }
    }
    write_rows(g, &bins->re, 2, p->new_real, half + 1);
    write_rows(g, &bins->im, 2, p->new_imag, half + 1);
  }
}

/* The inverse transform is the transform of the terms in reverse order. */
TASK(hermitian_rows) {
  EACH_GROUP_OF_ROWS {
    read_rows(g, &y->re, 2, p->real, half + 1);
    read_rows(g, &y->im, 2, p->imag, half + 1);
    if (n % 2) {
      x[0] = (Complex){y->re};
      for (i64 k = 1; k <= half; k++) x[n - k] = y[k], x[k] = conjugate(y[k]);
      write_rows(g, &transform(x, y, n, p->roots, 1)->re, 2, p->new_real, n);
      continue;
    }
    x[0] = (Complex){y->re + y[half].re, y->re - y[half].re};
    for (i64 k = 1; k <= half / 2; k++) {
      const Complex a = y[k], b = conjugate(y[half - k]);
      const Complex even = plus(a, b), odd = times_i(rotated(minus(a, b), p->roots[n - k]));
      x[half - k] = plus(even, odd), x[k] = conjugate(minus(even, odd));
    }
    write_rows(g, &transform(x, y, half, p->roots, 2)->re, 1, p->new_real, n);
  }
}

KERNEL(fft, Fourier, complex_rows, groups_in(p), 8 * LANES * p->size)
KERNEL(rfft, Fourier, real_rows, groups_in(p), 4 * LANES * p->size)
KERNEL(irfft, Fourier, hermitian_rows, groups_in(p), 4 * LANES * p->size)
