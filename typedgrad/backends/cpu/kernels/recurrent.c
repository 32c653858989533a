/* The recurrence of an LSTM (four gates) or a GRU (three), over a whole sequence.
 *
 * At each step the threads share out the hidden units, so each keeps its own part of the weights in
 * its cache. The products with the inputs, for all steps at once, are left to the caller.
 */
#include "gemm.h"

#define ROWS 48           /* Of the batch, in one item. */
#define UNITS (2 * LANES) /* In one item going backward; forward it is LANES of each gate. */

typedef struct {
  i64 batch, steps, hidden, gates;
  const f32 *weight; /* (gates * hidden, hidden) */
  f32 *packed;
  const f32 *bias;       /* A GRU's, for the hidden state. */
  const f32 *h, *c;      /* The first states. */
  f32 *activations;      /* (batch, steps, gates * hidden): the inputs' share, then the gates. */
  f32 *y;                /* (batch, steps, hidden) */
  f32 *cells;            /* Like y. For a GRU, the hidden state's share of the new gate. */
  const f32 *gy;         /* May be absent. */
  f32 *gh, *gc;          /* The gradients of the last states, which become those of the first. */
  f32 *grads, *own_grads; /* Of the inputs' and the hidden state's shares; one array in an LSTM. */
} Recurrent;

typedef struct {
  Recurrent p;
  i64 step;
} Moment;

/* The state before a step, of the first sequence, as rows over the batch. */
INLINE Matrix before(const Recurrent *p, const f32 *first, const f32 *later, i64 step) {
  return step ? (Matrix){later + (step - 1) * p->hidden, p->steps * p->hidden, 1}
              : (Matrix){first, p->hidden, 1};
}

TASK(pack_forward) {
  const Recurrent *p = arguments;
  const i64 hidden = p->hidden, width = p->gates * LANES;
  for (i64 unit = begin * LANES; unit < end * LANES; unit += LANES) {
    f32 *panel = p->packed + unit * p->gates * hidden;
    if (hidden - unit < LANES) clear_floats(panel, hidden * width);
    for (i64 gate = 0; gate < p->gates; gate++)
      transpose_floats(panel + gate * LANES, width, p->weight + (gate * hidden + unit) * hidden,
                       hidden, hidden, min(LANES, hidden - unit));
  }
}

#define GET(array, at) load_some((array) + (at), left)
#define PUT(array, at, value) store_some((array) + (at), value, left)

TASK(forward_step) {
  const Recurrent own = ((const Moment *)arguments)->p, *p = &own;
  const i64 step = ((const Moment *)arguments)->step, hidden = p->hidden, width = p->gates * LANES;
  const Matrix h = before(p, p->h, p->y, step), c = before(p, p->c, p->cells, step);
  for (i64 item = begin, blocks = ceil_div(p->batch, ROWS); item < end; item++) {
    const i64 unit = item / blocks * LANES, left = hidden - unit;
    const i64 first = item % blocks * ROWS, rows = min(ROWS, p->batch - first);
    for (i64 column = 0; column < width; column += PANEL)
      tg_panel(&(Product){rows, min(PANEL, width - column), hidden, corner(h, first, 0),
                          {p->packed + unit * p->gates * hidden + column, width, 1},
                          scratch + column, width});
    for (i64 row = first; row < first + rows; row++) {
      const Vector *sums = (Vector *)(scratch + (row - first) * width);
      const i64 at = (row * p->steps + step) * hidden + unit;
      f32 *gates = p->activations + (row * p->steps + step) * p->gates * hidden + unit;
      if (p->gates == 4) {
        const Vector input = vector_sigmoid(sums[0] + GET(gates, 0));
        const Vector forget = vector_sigmoid(sums[1] + GET(gates, hidden));
        const Vector fresh = vector_tanh(sums[2] + GET(gates, 2 * hidden));
        const Vector output = vector_sigmoid(sums[3] + GET(gates, 3 * hidden));
        const Vector cell = forget * GET(c.start, row * c.row + unit) + input * fresh;
        PUT(gates, 0, input), PUT(gates, hidden, forget);
        PUT(gates, 2 * hidden, fresh), PUT(gates, 3 * hidden, output);
        PUT(p->cells, at, cell), PUT(p->y, at, output * vector_tanh(cell));
      } else {
        Vector shares[3];
        for (int i = 0; i < 3; i++)
          shares[i] = sums[i] + load_or(p->bias, i * hidden + unit, left, 0);
        const Vector reset = vector_sigmoid(shares[0] + GET(gates, 0));
        const Vector keep = vector_sigmoid(shares[1] + GET(gates, hidden));
        const Vector fresh = vector_tanh(reset * shares[2] + GET(gates, 2 * hidden));
        PUT(gates, 0, reset), PUT(gates, hidden, keep), PUT(gates, 2 * hidden, fresh);
        PUT(p->cells, at, shares[2]);
        PUT(p->y, at, fresh + keep * (GET(h.start, row * h.row + unit) - fresh));
      }
    }
  }
}

INLINE void run_step(Task *task, const Recurrent *p, i64 step, i64 units) {
  tg_parallel(task, &(Moment){*p, step}, ceil_div(p->hidden, units) * ceil_div(p->batch, ROWS),
              (min(p->batch, ROWS) + 4) * units * p->gates * (p->hidden + 100) / 12);
}

EXPORT void forward(const Recurrent *p) {
  tg_parallel(pack_forward, p, ceil_div(p->hidden, LANES), 2 * p->gates * LANES * p->hidden);
  for (i64 step = 0; step < p->steps; step++) run_step(forward_step, p, step, LANES);
}

TASK(pack_backward) {
  const Recurrent *p = arguments;
  const i64 depth = p->gates * p->hidden;
  for (i64 unit = begin * UNITS; unit < end * UNITS; unit += UNITS)
    tg_pack(p->packed + unit * depth, (Matrix){p->weight + unit, p->hidden, 1}, depth,
            min(UNITS, p->hidden - unit));
}

/* Takes the gradient of h, of one vector of units, through the gates of a step. Leaves in gh the
 * part that reaches the earlier h directly. */
INLINE void gates_backward(const Recurrent *p, i64 row, i64 step, i64 unit, Vector gh) {
  const i64 hidden = p->hidden, left = hidden - unit, state = row * hidden + unit;
  const i64 at = (row * p->steps + step) * hidden + unit;
  const i64 wide = (row * p->steps + step) * p->gates * hidden + unit;
  const f32 *gates = p->activations + wide;
  f32 *grads = p->grads + wide, *own_grads = p->own_grads + wide;
  const Vector fresh = GET(gates, 2 * hidden);
  gh += load_or(p->gy, at, left, 0);
  if (p->gates == 4) {
    const Matrix c = before(p, p->c, p->cells, step);
    const Vector input = GET(gates, 0), forget = GET(gates, hidden);
    const Vector output = GET(gates, 3 * hidden), shown = vector_tanh(GET(p->cells, at));
    const Vector gc = GET(p->gc, state) + gh * output * (1.0f - shown * shown);
    PUT(grads, 0, gc * fresh * input * (1.0f - input));
    PUT(grads, hidden, gc * GET(c.start, row * c.row + unit) * forget * (1.0f - forget));
    PUT(grads, 2 * hidden, gc * input * (1.0f - fresh * fresh));
    PUT(grads, 3 * hidden, gh * shown * output * (1.0f - output));
    PUT(p->gc, state, gc * forget), PUT(p->gh, state, splat(0));
  } else {
    const Matrix h = before(p, p->h, p->y, step);
    const Vector reset = GET(gates, 0), keep = GET(gates, hidden);
    const Vector g_fresh = gh * (1.0f - keep) * (1.0f - fresh * fresh);
    const Vector g_reset = g_fresh * GET(p->cells, at) * reset * (1.0f - reset);
    const Vector g_keep = gh * (GET(h.start, row * h.row + unit) - fresh) * keep * (1.0f - keep);
    PUT(grads, 0, g_reset), PUT(grads, hidden, g_keep), PUT(grads, 2 * hidden, g_fresh);
    PUT(own_grads, 0, g_reset), PUT(own_grads, hidden, g_keep);
    PUT(own_grads, 2 * hidden, g_fresh * reset), PUT(p->gh, state, gh * keep);
  }
}

/* Step -1 only finishes the gradient of the first h. */
TASK(backward_step) {
  const Recurrent own = ((const Moment *)arguments)->p, *p = &own;
  const i64 step = ((const Moment *)arguments)->step, hidden = p->hidden, depth = p->gates * hidden;
  const int is_last = step == p->steps - 1;
  for (i64 item = begin, blocks = ceil_div(p->batch, ROWS); item < end; item++) {
    const i64 unit = item / blocks * UNITS, units = min(UNITS, hidden - unit);
    const i64 first = item % blocks * ROWS, rows = min(ROWS, p->batch - first);
    const i64 width = round_up(units, LANES);
    const f32 *later = p->own_grads + (first * p->steps + step + 1) * depth;
    if (!is_last)
      tg_panel(&(Product){rows, width, depth, {later, p->steps * depth, 1},
                          {p->packed + unit * depth, width, 1}, scratch, width});
    for (i64 row = first; row < first + rows; row++)
      EACH_VECTOR(i, left, units) {
        Vector gh = GET(p->gh, row * hidden + unit + i);
        if (!is_last) gh += load(scratch + (row - first) * width + i);
        if (step < 0) PUT(p->gh, row * hidden + unit + i, gh);
        else gates_backward(p, row, step, unit + i, gh);
      }
  }
}

EXPORT void backward(const Recurrent *p) {
  tg_parallel(pack_backward, p, ceil_div(p->hidden, UNITS), p->gates * UNITS * p->hidden);
  for (i64 step = p->steps - 1; step >= -1; step--) run_step(backward_step, p, step, UNITS);
}
